// The chat follows its end until the reader scrolls up, and keeps their place when earlier messages load.
import { fetchPage, toast } from "./console.js";

const [scroll, log, latest, earlier] = ["scroll", "log", "latest", "earlier"].map((id) => document.getElementById(id));
let isFollowing = true;
let lastTop = 0;

export function follow() {
  isFollowing = latest.hidden = true;
  scroll.scrollTop = scroll.scrollHeight;
  lastTop = scroll.scrollTop;
}

export function announce(isAsking) {
  latest.textContent = isAsking ? "An approval is waiting" : "Jump to the latest";
  latest.classList.toggle("primary", isAsking);
}

// Only a move upwards ends the following. A picture that loads also leaves the end out of view, but moves nothing.
function noteMove() {
  const isAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 24;
  if (isAtEnd || scroll.scrollTop < lastTop) isFollowing = latest.hidden = isAtEnd;
  lastTop = scroll.scrollTop;
}

async function showEarlier(event) {
  event.preventDefault();
  const fresh = await fetchPage(earlier.href);
  if (!fresh) return toast("The earlier messages could not be loaded. Try again in a moment.", true);
  const first = log.firstElementChild;
  const all = [...fresh.getElementById("log").children];
  const before = all.slice(0, Math.max(all.findIndex((each) => each.dataset.cursor === first.dataset.cursor), 0));
  const top = first.getBoundingClientRect().top;
  log.prepend(...before);
  earlier.hidden = !fresh.getElementById("earlier");
  earlier.href = fresh.getElementById("earlier")?.href ?? "";
  scroll.scrollTop += first.getBoundingClientRect().top - top;
  scroll.focus({ preventScroll: true });
}

const resizes = new ResizeObserver(() => isFollowing && follow());
[scroll, log.parentElement].forEach((each) => resizes.observe(each));
scroll.onscroll = noteMove;
latest.onclick = () => {
  follow();
  scroll.focus();
};
earlier?.addEventListener("click", showEarlier);
announce(false);
follow();

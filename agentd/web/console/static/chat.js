// The conversation as it happens. All of it, a reply that still streams included, comes rendered and escaped.
import { maskSecret, say } from "./composer.js";
import { base, lockButtons } from "./console.js";
import { announce } from "./scrolling.js";

const page = document.querySelector("main").dataset;
const get = (id) => document.getElementById(id);
const log = get("log");
let source, retry;

function show(event) {
  get("draft").innerHTML = event.draft;
  if (event.html) {
    log.querySelector(".empty")?.remove();
    log.insertAdjacentHTML("beforeend", event.html);
    if (log.lastElementChild.querySelector(".actions")) lockButtons();
    maskSecret();
  }
  if (event.failed) [...log.querySelectorAll(".tool")].findLast((tool) => tool.dataset.call === event.failed)?.classList.add("failed");
  if (event.questions) {
    for (const card of log.querySelectorAll(".question")) {
      card.classList.toggle("settled", !event.questions.includes(card.dataset.question));
      if (event.question === card.dataset.question) card.querySelector(".answer").textContent = event.answer;
    }
    const isAsking = Boolean(log.querySelector(".question:not(.settled)"));
    get("stop").hidden = !event.busy;
    get("working").hidden = !event.busy || isAsking;
    announce(isAsking);
  }
  page.cursor = event.cursor ?? page.cursor;
}

// A hidden tab lets go of its stream, since a browser has only six connections for each server.
function listen() {
  source?.close();
  clearTimeout(retry);
  if (document.hidden) return;
  source = new EventSource(`${base}/events?${new URLSearchParams({ name: page.name, after: page.cursor })}`);
  source.onmessage = ({ data }) => show(JSON.parse(data));
  source.onerror = () => {
    source.close();
    retry = setTimeout(listen, 1000);
  };
}

addEventListener("click", ({ target, detail }) => {
  const command = target.closest("[data-say]")?.dataset.say;
  if (!command || detail > 1) return; // the second half of a double click
  if (detail === 0) get("text").focus(); // pressed by keyboard, and the button is about to go
  lockButtons();
  say({ text: command });
});
document.addEventListener("visibilitychange", listen);
listen();

// Forms are sent in the background, so that a refusal loses nothing that was typed.
import "./notices.js";

const main = document.querySelector("main");
const BUTTON_DELAY_MS = 800;
const REFRESH_MS = 1500;
export const base = document.querySelector(".brand").pathname.split("/", 3).join("/");
let fading, leaving, unlock;

export function toast(text, isError = false) {
  const box = document.getElementById("toast");
  const code = (textContent) => Object.assign(document.createElement("code"), { textContent });
  box.replaceChildren(...text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part)));
  box.className = isError ? "bad" : "";
  clearTimeout(fading);
  fading = setTimeout(() => (box.textContent = ""), isError || text.length > 80 ? 12000 : 5000);
}

// The answer, or nothing once the error is on show.
export async function post(url, body) {
  try {
    const response = await fetch(url, { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) });
    const answer = await response.json();
    if (response.ok) return answer;
    toast(answer.error, true);
  } catch {
    toast("The daemon does not answer. Try again in a moment.", true);
  }
}

// A button that has only just appeared or moved under the pointer is not the one that a click was meant for.
export function lockButtons() {
  const disable = (disabled) => main.querySelectorAll(":is(#log, .question) .actions button").forEach((each) => (each.disabled = disabled));
  disable(true);
  clearTimeout(unlock);
  unlock = setTimeout(disable, BUTTON_DELAY_MS, false);
}

// A page of the console as it is now, or nothing.
export async function fetchPage(url) {
  const response = await fetch(url).catch(() => null);
  return response?.ok && new DOMParser().parseFromString(await response.text(), "text/html");
}

const hasUnsavedEdit = () => [...main.querySelectorAll("#editor :is(input, textarea)")].some((field) => field.value !== field.defaultValue);

addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.dataset.sending || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  if (!form.matches("#editor") && hasUnsavedEdit() && !confirm("Discard your unsaved edit?")) return;
  form.dataset.sending = "yes";
  const answer = await post(form.getAttribute("action"), Object.fromEntries(new FormData(form)));
  if (!answer) return delete form.dataset.sending;
  leaving = true;
  sessionStorage.said = answer.say ?? "";
  const go = new URL(answer.go ?? location.href, location.href);
  if (go.pathname + go.search === location.pathname + location.search) location.reload();
  else location.assign(go);
});

addEventListener("beforeunload", (event) => !leaving && hasUnsavedEdit() && event.preventDefault());

addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

addEventListener("click", (event) => {
  if (!event.target.closest(".menu")) document.querySelector(".menu[open]")?.removeAttribute("open");
});

// A page about work in progress follows it, keeping what is unfolded, what is typed and where the focus is.
async function refresh() {
  const page = !document.hidden && (await fetchPage(location.href));
  const fresh = page && page.querySelector("main");
  const isInUse = main.querySelector(":active, [data-sending]") || !getSelection().isCollapsed;
  if (fresh && !isInUse) {
    const controls = () => [...main.querySelectorAll("a, button, input, summary")];
    const focus = controls().indexOf(document.activeElement);
    for (const { id } of main.querySelectorAll("details[open]")) fresh.querySelector(`#${id}`)?.setAttribute("open", "");
    for (const field of main.querySelectorAll("input[id]")) fresh.querySelector(`#${field.id}`)?.replaceWith(field);
    main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
    main.replaceChildren(...fresh.childNodes);
    controls()[focus]?.focus({ preventScroll: true });
  }
  if (main.hasAttribute("data-live")) setTimeout(refresh, REFRESH_MS);
}

if (main.hasAttribute("data-live")) setTimeout(refresh, REFRESH_MS / 3);
lockButtons();
localStorage.home = document.querySelector(".brand").href;
if (sessionStorage.said) toast(sessionStorage.said);
sessionStorage.removeItem("said");

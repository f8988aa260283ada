// Messages come rendered and escaped from the server. Text that is still streaming is only ever set as text.
import { post } from "./console.js";

const page = document.querySelector("main").dataset;
const get = (id) => document.getElementById(id);
const [log, draft, text, files, scroll] = ["log", "draft", "text", "files", "scroll"].map(get);
const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
const unsent = `unsent ${page.name}`;
const BUTTON_DELAY_MS = 800;
let source, streaming, attempt, unlock;
let uploads = Promise.resolve();

// A button that has only just appeared or moved under the pointer is not the one that a click was meant for.
function lockButtons() {
  const disable = (disabled) => log.querySelectorAll(".actions button").forEach((each) => (each.disabled = disabled));
  disable(true);
  clearTimeout(unlock);
  unlock = setTimeout(disable, BUTTON_DELAY_MS, false);
}

// After /secret NAME, what is typed is masked and is not kept as a draft.
function maskSecret() {
  const isSecret = [...log.querySelectorAll("[data-secret]")].at(-1)?.dataset.secret === "asked";
  text.style.webkitTextSecurity = isSecret ? "disc" : "";
  text.spellcheck = !isSecret;
}

function show(event) {
  const isAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 80;
  if (event.type === "delta") {
    if (streaming !== event.run) draft.textContent = "";
    streaming = event.run;
    draft.append(event.text);
  } else if (["reset", "tool", "done"].includes(event.type) || (event.role === "assistant" && !event.notice)) {
    draft.textContent = "";
  }
  if (event.html) {
    log.querySelector(".empty")?.remove();
    log.insertAdjacentHTML("beforeend", event.html);
    if (log.lastElementChild.querySelector(".actions")) lockButtons();
    maskSecret();
  }
  if (event.questions) {
    get("stop").hidden = !event.busy;
    get("working").hidden = !event.busy || event.questions.length > 0;
    for (const card of log.querySelectorAll(".question")) {
      card.classList.toggle("settled", !event.questions.includes(card.dataset.question));
      if (event.question === card.dataset.question) card.querySelector(".answer").textContent = event.answer;
    }
  }
  page.cursor = event.cursor ?? page.cursor;
  if (isAtEnd) scroll.scrollTop = scroll.scrollHeight;
}

// A hidden tab lets go of its stream, since a browser has only six connections for each server.
function listen() {
  source?.close();
  if (document.hidden) return;
  draft.textContent = "";
  source = new EventSource(`${page.base}/events?${new URLSearchParams({ name: page.name, after: page.cursor })}`);
  source.onopen = () => (get("offline").hidden = true);
  source.onmessage = ({ data }) => show(JSON.parse(data));
  source.onerror = () => {
    get("offline").hidden = false;
    source.close();
    setTimeout(listen, 1000);
  };
}

// The same message keeps its id until it is stored, so sending it again after a lost answer is harmless.
async function say(message, seen = page.cursor) {
  const key = JSON.stringify(message);
  if (attempt?.key !== key) attempt = { key, id: newId() };
  const answer = await post(`${page.base}/send`, { ...message, name: page.name, id: attempt.id, seen });
  if (answer) attempt = null;
  scroll.scrollTop = scroll.scrollHeight;
  return answer;
}

function attach(file) {
  const chip = Object.assign(document.createElement("button"), { type: "button", className: "chip" });
  Object.assign(chip, { textContent: file.name, title: "Remove", disabled: true, onclick: () => chip.remove() });
  files.append(chip);
  uploads = uploads.then(async () => {
    const answer = await post(`${page.base}/upload?${new URLSearchParams({ name: file.name })}`, file);
    if (answer) Object.assign(chip, { value: answer.file, disabled: false });
    else chip.remove();
  });
}

function fit() {
  sessionStorage[unsent] = text.style.webkitTextSecurity || /^\s*\/secret /i.test(text.value) ? "" : text.value;
  text.style.height = "auto";
  text.style.height = `${text.scrollHeight}px`;
}

get("composer").onsubmit = async (event) => {
  event.preventDefault();
  const [typed, chips, seen] = [text.value, [...files.children], page.cursor];
  if (!typed.trim() && !chips.length) return;
  text.value = "";
  await uploads;
  const isWhole = chips.every((chip) => chip.isConnected);
  if (isWhole && (await say({ text: typed, files: chips.map((chip) => chip.value).join("\n") }, seen))) {
    chips.forEach((chip) => chip.remove());
  } else {
    text.value = typed + text.value;
  }
  fit();
};

text.onkeydown = (event) => {
  const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (isPlainEnter && matchMedia("(pointer: coarse)").matches) return; // a phone has no other way to break a line
  if (isPlainEnter && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    text.form.requestSubmit();
  }
};
text.oninput = fit;
text.onpaste = (event) => [...event.clipboardData.files].forEach(attach);
get("attach").onclick = () => get("picker").click();
get("picker").onchange = ({ target }) => {
  [...target.files].forEach(attach);
  target.value = "";
};
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  [...event.dataTransfer.files].forEach(attach);
});
addEventListener("click", ({ target, detail }) => {
  const command = target.closest("[data-say]")?.dataset.say;
  if (!command || detail > 1) return; // the second half of a double click
  lockButtons();
  say({ text: command });
});
document.addEventListener("visibilitychange", listen);

text.value = sessionStorage[unsent] ?? "";
maskSecret();
fit();
scroll.scrollTop = scroll.scrollHeight;
listen();

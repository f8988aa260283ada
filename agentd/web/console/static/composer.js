// What the owner types and attaches. Both are kept for this tab until they are sent.
import { base, post } from "./console.js";
import { follow } from "./scrolling.js";

const page = document.querySelector("main").dataset;
const get = (id) => document.getElementById(id);
const [text, files] = ["text", "files"].map(get);
const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
const [unsent, attached] = [`unsent ${page.name}`, `attached ${page.name}`];
let attempt;
let queue = Promise.resolve(); // uploads and messages go out one at a time, in order

// After /secret NAME, what is typed is masked and is not kept.
export function maskSecret() {
  const isSecret = [...document.querySelectorAll("[data-secret]")].at(-1)?.dataset.secret === "asked";
  text.style.webkitTextSecurity = isSecret ? "disc" : "";
  text.spellcheck = !isSecret;
}

// The same message keeps its id until it is stored, so sending it again after a lost answer is harmless.
export async function say(message, seen = page.cursor) {
  const key = JSON.stringify(message);
  if (attempt?.key !== key) attempt = { key, id: newId() };
  const answer = await post(`${base}/send`, { ...message, name: page.name, id: attempt.id, seen });
  if (answer) attempt = null;
  follow();
  return answer;
}

function keep() {
  const uploaded = [...files.children].filter((chip) => chip.value);
  sessionStorage[attached] = JSON.stringify(uploaded.map((chip) => [chip.textContent, chip.value]));
  sessionStorage[unsent] = text.style.webkitTextSecurity || /^\s*\/secret /i.test(text.value) ? "" : text.value;
  text.style.height = "auto";
  text.style.height = `${text.scrollHeight}px`;
}

// A chip has no value until its file is uploaded.
function addChip(name, value = "") {
  const chip = Object.assign(document.createElement("button"), { type: "button", className: "chip", title: "Remove" });
  Object.assign(chip, { textContent: name, value, disabled: !value });
  chip.onclick = () => {
    chip.remove();
    keep();
    text.focus();
  };
  return files.appendChild(chip);
}

function attach(file) {
  const chip = addChip(file.name);
  queue = queue.then(async () => {
    const answer = await post(`${base}/upload?${new URLSearchParams({ name: file.name })}`, file);
    if (answer) Object.assign(chip, { value: answer.file, disabled: false });
    else chip.remove();
    keep();
  });
}

get("composer").onsubmit = (event) => {
  event.preventDefault();
  const [typed, chips, seen] = [text.value, [...files.querySelectorAll(":not(.sending)")], page.cursor];
  if (!typed.trim() && !chips.length) return;
  text.value = "";
  chips.forEach((chip) => chip.classList.add("sending"));
  queue = queue.then(async () => {
    const isWhole = chips.every((chip) => chip.isConnected);
    if (isWhole && (await say({ text: typed, files: chips.map((chip) => chip.value).join("\n") }, seen))) {
      chips.forEach((chip) => chip.remove());
    } else {
      chips.forEach((chip) => chip.classList.remove("sending"));
      text.value = typed + text.value;
    }
    keep();
  });
};

text.onkeydown = (event) => {
  const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (isPlainEnter && matchMedia("(pointer: coarse)").matches) return; // a phone has no other way to break a line
  if (isPlainEnter && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    text.form.requestSubmit();
  }
};
text.oninput = keep;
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
addEventListener("beforeunload", (event) => files.querySelector(":disabled") && event.preventDefault());

text.value = sessionStorage[unsent] ?? "";
JSON.parse(sessionStorage[attached] ?? "[]").forEach(([name, value]) => addChip(name, value));
maskSecret();
keep();

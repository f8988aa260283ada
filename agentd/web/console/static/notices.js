// Health and waiting approvals are read again every few seconds, also in a hidden tab, whose title counts them.
const INTERVAL_MS = 2500;
const TIMEOUT_MS = 8000;
const get = (id) => document.getElementById(id);
const title = document.title;

function show(failure) {
  const hasFaults = Boolean(get("notices").querySelector(".bad"));
  const waiting = Number(get("notices").dataset.waiting);
  get("offline").hidden = failure !== "Not answering";
  get("signed-out").hidden = failure !== "Signed out";
  get("health").textContent = failure ?? (hasFaults ? "Needs attention" : "Running");
  get("health").classList.toggle("bad", Boolean(failure) || hasFaults);
  document.title = waiting ? `(${waiting}) ${title}` : title;
}

async function check() {
  try {
    const response = await fetch(get("notices").dataset.source, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if ([401, 404].includes(response.status)) return show("Signed out");
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("notices");
    if (!fresh.isEqualNode(get("notices"))) get("notices").replaceWith(fresh);
    show();
  } catch {
    show("Not answering");
  }
  setTimeout(check, INTERVAL_MS);
}

show();
setTimeout(check, INTERVAL_MS);

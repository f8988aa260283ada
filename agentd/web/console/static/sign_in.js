// A link's ticket is in the fragment, which no server logs and no link preview spends.
// Local storage belongs to this very port, so it can remember the way in.
async function enter() {
  const ticket = location.hash.slice(1);
  const isDoor = ["/", "/console"].includes(location.pathname);
  if (isDoor) history.replaceState(null, "", "/console");
  const why = document.getElementById("why");
  // Only a refusal at the remembered path shows that the session is over. With a reason on show, it had another cause.
  const isRefused = localStorage.home?.includes(`/console/${location.pathname.split("/")[2]}/`) && !why.textContent;
  if (isRefused || ticket === "out") return localStorage.removeItem("home");
  if (!isDoor) return localStorage.home && offerWayBack();
  if (ticket) {
    const response = await fetch("/console/enter", { method: "POST", body: JSON.stringify({ ticket }) });
    const { go, error } = await response.json();
    if (go) localStorage.home = go;
    else why.textContent = error;
  }
  if (localStorage.home) location.replace(localStorage.home);
}

function offerWayBack() {
  document.getElementById("how").hidden = true;
  document.getElementById("back").hidden = false;
  document.title = "Not available · agentd";
}

addEventListener("hashchange", enter);
enter();

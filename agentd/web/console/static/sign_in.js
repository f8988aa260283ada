// A link's ticket is in the fragment, which no server logs and no link preview spends.
// Local storage belongs to this very port, so it can remember the way in.
async function enter() {
  const ticket = location.hash.slice(1);
  const isDoor = ["/", "/console"].includes(location.pathname);
  if (isDoor) history.replaceState(null, "", "/console");
  if (!isDoor || ticket === "out") return localStorage.removeItem("home");
  if (ticket) {
    const response = await fetch("/console/enter", { method: "POST", body: JSON.stringify({ ticket }) });
    const { go, error } = await response.json();
    if (go) return location.replace(go);
    document.getElementById("why").textContent = error;
  }
  if (localStorage.home) location.replace(localStorage.home);
}

addEventListener("hashchange", enter);
enter();

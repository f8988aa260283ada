// Runs before a page's own scripts. It notes what listens for clicks, and whether the page is still changing.
(() => {
  const watch = { clickable: new WeakSet(), timers: new Set(), changed: 0 };
  Object.defineProperty(window, Symbol.for("watch"), { value: watch });

  const listen = EventTarget.prototype.addEventListener;
  EventTarget.prototype.addEventListener = function (type, ...rest) {
    if (this instanceof Element && ["click", "mousedown", "dblclick"].includes(type)) watch.clickable.add(this);
    return listen.call(this ?? window, type, ...rest);
  };

  // A short timer, such as a debounce, is work still to come. One that a timer sets is a clock, which never ends.
  const { setTimeout: set, clearTimeout: clear } = window;
  let inTimer = false;
  window.setTimeout = (callback, delay, ...rest) => {
    if (typeof callback !== "function") return set(callback, delay, ...rest);
    const id = set(() => {
      watch.timers.delete(id);
      inTimer = true;
      try {
        callback.apply(window, rest);
      } finally {
        inTimer = false;
      }
    }, delay);
    if (!inTimer && !(delay > 1000)) watch.timers.add(id);
    return id;
  };
  window.clearTimeout = (id) => {
    watch.timers.delete(id);
    clear(id);
  };

  const changes = { subtree: true, childList: true, characterData: true };
  new MutationObserver(() => (watch.changed = performance.now())).observe(document, changes);
})();

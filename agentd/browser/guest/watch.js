// Runs before a page's own scripts. It notes what listens for clicks, and whether the page is still changing.
(() => {
  const watch = { clickable: new WeakSet(), isQuiet };
  Object.defineProperty(window, Symbol.for("watch"), { value: watch });

  const listen = EventTarget.prototype.addEventListener;
  EventTarget.prototype.addEventListener = function (type, ...rest) {
    if (this instanceof Element && ["click", "mousedown", "dblclick"].includes(type)) watch.clickable.add(this);
    return listen.call(this ?? window, type, ...rest);
  };

  const MAX_DELAY = 1000; // of a timer that is waited for
  const MAX_CHAIN = 3; // of timers that set each other. A longer one is a clock, which never ends.
  const MAX_MOTION = 500; // ms to wait for animations and messages, since some never end
  const REPLY_TIME = 50; // ms to wait for work whose end cannot be seen
  const { setTimeout: set, clearTimeout: clear, requestAnimationFrame: onFrame } = window;
  const now = performance.now.bind(performance);
  const timers = new Set();
  let chain = 0;
  let changes = 0;
  let moves = 0;
  let busyUntil = 0;
  const expectMore = () => (busyUntil = now() + REPLY_TIME);

  // A short timer, such as a debounce, is work still to come.
  window.setTimeout = (callback, delay, ...rest) => {
    if (typeof callback !== "function") return set(callback, delay, ...rest);
    const place = chain + 1;
    const id = set(() => {
      timers.delete(id);
      chain = place;
      try {
        callback.apply(window, rest);
      } finally {
        chain = 0;
      }
    }, delay);
    if (place <= MAX_CHAIN && !(delay > (chain ? REPLY_TIME : MAX_DELAY))) timers.add(id);
    return id;
  };
  window.clearTimeout = window.clearInterval = (id) => {
    timers.delete(id);
    clear(id);
  };

  const UNSEEN_WORK = [
    [window, "setInterval"],
    [window, "requestIdleCallback"],
    [WebSocket.prototype, "send"],
    [Worker.prototype, "postMessage"],
    [MessagePort.prototype, "postMessage"],
    [IDBFactory.prototype, "open"],
    [IDBDatabase.prototype, "transaction"],
    [Blob.prototype, "text"],
  ];
  for (const [owner, name] of UNSEEN_WORK) {
    owner[name] = new Proxy(owner[name], { apply: (...call) => expectMore() && Reflect.apply(...call) });
  }
  window.navigation?.addEventListener("navigate", expectMore);

  new MutationObserver((records) => {
    if (records.some((record) => record.type !== "attributes")) changes++;
    else moves++;
  }).observe(document, { subtree: true, childList: true, characterData: true, attributeFilter: ["style", "class"] });

  const endsSoon = (animation) =>
    animation.playState === "running" && animation.effect?.getComputedTiming().endTime <= MAX_DELAY;

  // Some events, such as scrolling and a dialog's closing, are only sent with the next frame. A hidden tab has none.
  const nextFrame = () =>
    new Promise((resolve) => {
      onFrame(() => set(() => set(resolve)));
      set(resolve, 2 * REPLY_TIME);
    });

  // Whether one frame passes with nothing done and nothing left to do. `waited` is the time since the action, in ms.
  async function isQuiet(waited) {
    const before = { changes, moves };
    await nextFrame();
    if (document.readyState === "loading" || timers.size || changes > before.changes) return false;
    const isMoving = moves > before.moves || document.getAnimations().some(endsSoon);
    return waited > MAX_MOTION || !(isMoving || now() < busyUntil);
  }
})();

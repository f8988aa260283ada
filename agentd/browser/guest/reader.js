// Makes the reader of one document. It turns what is visible into lines, and finds elements by their references.
() => {
  const ROLES = new Set(
    `button link checkbox radio switch tab menuitem menuitemcheckbox menuitemradio option treeitem textbox searchbox
    combobox slider spinbutton`.split(/\s+/),
  );
  const TAGS = { BUTTON: "button", SUMMARY: "button", SELECT: "select", TEXTAREA: "textbox", CANVAS: "canvas" };
  const BUTTONS = ["button", "submit", "reset", "image"];
  const CONTROLS = "a[href],button,input,select,textarea,iframe,[role],[onclick],[contenteditable]";
  const UNSEEN = new Set(["SCRIPT", "STYLE", "NOSCRIPT", "TEMPLATE", "HEAD", "title", "style", "defs"]);
  const CURSORS = new Set(["pointer", "move", "grab"]);
  const MAX_OPTIONS = 25;
  const listeners = window[Symbol.for("watch")]?.clickable ?? new WeakSet();
  const known = new WeakMap(); // element -> { ref, identity }
  const passwords = new WeakSet(); // also those that a "show password" button has turned into text fields
  let elements = new Map();

  const tidy = (text) => (text ?? "").replace(/\s+/g, " ").trim();
  const quoted = (text) => JSON.stringify(text);
  const isField = (element) => element.matches("input,select,textarea");
  const textOf = (element) => tidy(element.innerText || element.textContent);

  function roleOf(element) {
    if (element.tagName === "INPUT") {
      if (element.type === "password" || /-password/.test(element.autocomplete)) passwords.add(element);
      if (passwords.has(element)) return "password";
      return BUTTONS.includes(element.type) ? "button" : element.type === "text" ? "textbox" : element.type;
    }
    const role = element.getAttribute("role");
    if (element.tagName === "SELECT") return "select";
    if (ROLES.has(role)) return role;
    if (element.matches("a[href]")) return "link";
    if (element.isContentEditable && !element.parentElement?.isContentEditable) return "textbox";
    return TAGS[element.tagName];
  }

  const listens = (element) => Boolean(element.onclick || element.onmousedown || element.ondblclick) || listeners.has(element);
  const cursorOf = (element) => element && getComputedStyle(element).cursor;
  const points = (element) => CURSORS.has(cursorOf(element)) && cursorOf(element) !== cursorOf(element.parentElement);
  const isHandle = (element) => element.getAttribute("tabindex") === "0" && !element.firstChild; // such as a slider's
  const isList = (element) => element?.matches("ul,ol,tbody");

  // A list that listens does so on behalf of its items.
  function isTarget(element) {
    if (element === document.body || element.control || isList(element)) return false;
    const parent = element.parentElement;
    const isItem = isList(parent) && (listens(parent) || points(parent));
    return isItem || points(element) || listens(element) || isHandle(element) || (element.draggable && !element.src);
  }

  const isUsable = (element) => element.matches(CONTROLS) || isTarget(element);
  const isClickable = (element) => isTarget(element) && !element.shadowRoot && textOf(element).length < 300;

  // The first text that belongs to no part of its own. A row of an inbox has some, and a bare container has none.
  function captionOf(element) {
    for (const child of element.childNodes) {
      const isPlain = child.checkVisibility?.() && !isUsable(child) && !child.control;
      const text = child.nodeType === Node.TEXT_NODE ? tidy(child.data) : isPlain && captionOf(child);
      if (text) return text;
    }
    return "";
  }

  function labelText(label) {
    const parts = [...label.childNodes].filter((node) => !node.matches?.("select,textarea"));
    return tidy(parts.map((node) => node.innerText ?? node.textContent).join(" "));
  }

  function nameOf(element) {
    const attribute = (name) => tidy(element.getAttribute(name));
    const labels = attribute("aria-labelledby").split(" ").map((id) => element.getRootNode().getElementById(id));
    const label = attribute("aria-label") || [...labels.filter(Boolean), ...(element.labels ?? [])].map(labelText).join(" ");
    if (isField(element) || element.isContentEditable) {
      const caption = BUTTONS.includes(element.type) && (element.value || element.alt || element.type);
      return label || caption || attribute("placeholder") || attribute("title") || attribute("name") || element.id;
    }
    const slotted = [...element.querySelectorAll("slot")].flatMap((slot) => slot.assignedNodes());
    const text = tidy(slotted.map((node) => node.textContent).join(" ")) || textOf(element);
    if (label && text && !label.includes(text)) return `${label}: ${text}`;
    const picture = attribute("alt") || tidy(element.querySelector("img[alt]")?.alt);
    return label || text || picture || attribute("title") || element.id || attribute("class").slice(0, 40);
  }

  function stateOf(element, role) {
    const state = [];
    if (role === "password") {
      if (element.type !== "password") element.style.setProperty("-webkit-text-security", "disc", "important");
      if (element.value) state.push("filled");
    } else if (element.tagName === "SELECT") {
      const options = [...element.options].map((option) => tidy(option.label));
      const more = options.length > MAX_OPTIONS ? `|… ${options.length} in all` : "";
      state.push(`=${quoted([...element.selectedOptions].map((option) => tidy(option.label)).join("|"))}`);
      state.push(`(${options.slice(0, MAX_OPTIONS).join("|")}${more})`);
    } else if (isField(element) && !["button", "checkbox", "radio"].includes(role)) {
      if (element.value) state.push(`=${quoted(element.value.replace("C:\\fakepath\\", ""))}`);
    } else if (element.isContentEditable && textOf(element)) state.push(`=${quoted(textOf(element))}`);
    if (element.tagName === "TEXTAREA") state.push("multiline");
    if ((element.control ?? element).checked) state.push("checked");
    if (element.matches(":disabled")) state.push("disabled");
    for (const name of ["checked", "selected", "expanded", "pressed", "disabled", "invalid"]) {
      if (element.getAttribute(`aria-${name}`) === "true") state.push(name);
    }
    if (element.matches(":user-invalid")) state.push(`invalid: ${role === "password" ? "" : element.validationMessage}`);
    return [...new Set(state)];
  }

  // Frameworks reuse an element for another row, so a reference also stands for the element's words and its row's.
  function identityOf(element) {
    const row = isField(element) && element.type !== "checkbox" ? null : element.closest("tr,li,[role=row]");
    const role = roleOf(element);
    return [role, nameOf(element), element.getAttribute("href"), role !== "link" && row?.textContent].join("\n");
  }

  function read(next) {
    const lines = []; // text, or the index of a frame
    const facts = {};
    const frames = [];
    let text = "";
    elements = new Map();

    function endLine() {
      const line = tidy(text).replace(/^(\| ?)+|( ?\|)+$/g, "");
      if (line && !/^#+$/.test(line)) lines.push(line);
      text = "";
    }

    function add(element, role, name) {
      const identity = identityOf(element);
      if (known.get(element)?.identity !== identity) known.set(element, { ref: String(next++), identity });
      const { ref } = known.get(element);
      elements.set(ref, element);
      const href = role === "link" && typeof element.href === "string" ? element.href : "";
      facts[ref] = { role, href, is_code: element.autocomplete === "one-time-code" };
      endLine();
      lines.push([role, name && quoted(name), ...stateOf(element, role), `[ref=${ref}]`].filter(Boolean).join(" "));
    }

    function walk(node, isShown) {
      if (node.nodeType === Node.TEXT_NODE && isShown) text += node.data;
      if (node.nodeType !== Node.ELEMENT_NODE || UNSEEN.has(node.tagName)) return;
      const style = getComputedStyle(node);
      // A styled upload button hides its real field.
      if (node.type === "file" && node.tagName === "INPUT") return add(node, "file", nameOf(node));
      if (style.display !== "contents" && !node.checkVisibility()) return;
      const isVisible = style.visibility === "visible";
      if (node.matches("iframe,frame")) {
        endLine();
        if (isVisible && node.clientWidth > 1) lines.push(frames.push(node) - 1);
        return;
      }
      const hiddenBox = node.tagName === "LABEL" && node.control && !node.control.checkVisibility();
      if (hiddenBox && ["checkbox", "radio"].includes(node.control.type)) {
        return add(node, node.control.type, labelText(node));
      }
      const role = isVisible && (roleOf(node) || (isClickable(node) && "clickable"));
      if (role === "clickable" && [...node.querySelectorAll("*")].some(isUsable)) {
        if (captionOf(node)) add(node, role, captionOf(node));
      } else if (role) {
        const hasParts = !isField(node) && node.querySelector("input,select,textarea,button,a[href],[role=treeitem]");
        add(node, role, nameOf(node));
        if (!hasParts) return;
      }
      if (node.tagName === "IMG" && isVisible && node.alt) text += ` (image: ${node.alt}) `;
      const isCell = style.display === "table-cell";
      const isBlock = node.tagName === "BR" || !(isCell || /^(inline|contents)/.test(style.display));
      if (isBlock) endLine();
      if (isCell) text += " | ";
      if (/^H[1-6]$/.test(node.tagName)) text += "# ";
      if (node.matches("dialog,[role=dialog],[role=alertdialog]")) lines.push("dialog:");
      if (node.scrollHeight > node.clientHeight + 20 && /auto|scroll/.test(style.overflowY)) add(node, "scrollable", "");
      const isLabel = node.tagName === "LABEL" && node.control && !hiddenBox && nameOf(node.control) === labelText(node);
      const assigned = node.assignedNodes?.() ?? [];
      const children = assigned.length ? assigned : (node.shadowRoot ?? node).childNodes;
      const isFolded = node.tagName === "DETAILS" && !node.open;
      for (const child of children) {
        const isRepeat = isLabel && child.nodeType === Node.TEXT_NODE; // the field's own line says it
        walk(child, isVisible && !isRepeat && !isFolded);
      }
      if (node.tagName === "PRE") {
        lines.push(...text.split("\n").filter((line) => line.trim()));
        text = "";
      }
      if (isBlock) endLine();
    }

    walk(document.body ?? document.documentElement, true);
    endLine();
    reader.frames = frames;
    return { lines, facts, next, title: tidy(document.querySelector("title")?.text) };
  }

  function find(ref) {
    const element = elements.get(ref);
    return element?.isConnected && known.get(element).identity === identityOf(element) ? element : null;
  }

  const reader = { read, find, frames: [] };
  return reader;
};

// Builds and updates elements. A string only ever becomes a text node, never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, unknown>} Attributes */

const HANDLERS = ["onclick", "onsubmit", "onchange", "oninput", "onkeydown", "ontoggle"];

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value === false || value === null || value === undefined || value === "") continue;
    if (HANDLERS.includes(name)) Reflect.set(element, name, value);
    // The content security policy refuses the attribute, and allows the property.
    else if (name === "style") element.style.cssText = String(value);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/**
 * Makes `parent` look as if it held `children`, but keeps the elements that it has, so that focus,
 * selections and half-written text survive an update. Elements pair up by `data-key`, else in
 * order. A handler must therefore find its element through the event.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  patchChildren(parent, nodesOf(children));
}

/** @param {Child[]} children */
function nodesOf(children) {
  return children
    .flat()
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @param {Node} node */
function identityOf(node) {
  return node instanceof Element
    ? `${node.nodeName} ${node.getAttribute("data-key") ?? `.${node.classList[0]}`}`
    : node.nodeName;
}

/** @param {Node} parent @param {Node[]} wanted */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (let node = parent.lastChild; node; node = node.previousSibling) {
    const identity = identityOf(node);
    spare.get(identity)?.push(node) ?? spare.set(identity, [node]);
  }
  const kept = wanted.map((node) => {
    const old = spare.get(identityOf(node))?.pop();
    if (old && !old.isEqualNode(node)) patch(old, node);
    else if (old) copyHandlers(old, node);
    return old ?? node;
  });
  for (const nodes of spare.values()) for (const node of nodes) remove(node);
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** If `node` has the focus, that moves to the pane or page around it instead of being lost.
 * @param {ChildNode} node */
export function remove(node) {
  if (node.contains(document.activeElement)) focusAround(node.parentElement);
  node.remove();
}

/** @param {Element | null} element With none, the focus goes to the page. */
export function focusAround(element) {
  /** @type {HTMLElement | null} */
  const place = element?.closest("[tabindex]") ?? document.querySelector("main");
  place?.focus({ preventScroll: true });
}

/** @param {Node} old @param {Node} fresh */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Keep whether a section is open or a request is under way, which the data does not know.
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
  patchChildren(old, [...fresh.childNodes]);
}

/** Equal markup can still have handlers that close over newer data.
 * @param {Node} old @param {Node} fresh */
function copyHandlers(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) return;
  const controls = "button, form, select, input, textarea, details";
  const [olds, news] = [old, fresh].map((it) => [it, ...it.querySelectorAll(controls)]);
  olds.forEach((control, index) => {
    for (const name of HANDLERS) Reflect.set(control, name, Reflect.get(news[index], name));
  });
}

/**
 * Returns a function that schedules `draw` to run once before the next frame.
 * @param {AbortSignal} signal
 * @param {() => void} draw
 */
export function oncePerFrame(signal, draw) {
  let isAsked = false;
  return () => {
    if (isAsked) return;
    isAsked = true;
    requestAnimationFrame(() => {
      isAsked = false;
      if (!signal.aborted) draw();
    });
  };
}

/** @param {AbortSignal} signal @param {Element} element @param {() => void} react */
export function onResize(signal, element, react) {
  const observer = new ResizeObserver(react);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** Calls `tick` periodically, for the clocks on the page.
 * @param {AbortSignal} signal @param {number} seconds @param {() => void} tick */
export function every(signal, seconds, tick) {
  const timer = setInterval(tick, seconds * 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/** Like `show`, and stays at the end of a scrolling log unless its reader has scrolled away.
 * @param {Element} log @param {Child[]} children */
export function showLog(log, ...children) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 48;
  show(log, ...children);
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

/** A place for one view at a time. A view lives until its signal is aborted. */
export class Slot {
  /** @type {string | undefined} */
  #key;
  #life = new AbortController();

  /** @param {HTMLElement} element @param {AbortSignal} signal */
  constructor(element, signal) {
    this.element = element;
    signal.addEventListener("abort", () => this.#life.abort());
  }

  /** Does nothing if the view called `key` is there already.
   * @param {string} key @param {(signal: AbortSignal) => Child} build */
  hold(key, build) {
    if (key === this.#key) return;
    this.#key = key;
    this.#life.abort();
    this.#life = new AbortController();
    for (const node of [...this.element.childNodes]) remove(node);
    this.element.append(...nodesOf([build(this.#life.signal)]));
  }
}

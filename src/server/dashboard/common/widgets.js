// The small parts that every page is made of.

import { h } from "./dom.js";
import { capitalized, moment, number } from "./format.js";
import { icon } from "./icons.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {(event: Event) => unknown} Action */

/** @param {Api.TaskState | Api.RunStatus} state @param {string} label */
export function badge(state, label = state) {
  return h("span", { class: "badge", "data-state": state }, icon(state), capitalized(label));
}

/** A state by shape and colour, with its name for a screen reader.
 * @param {Api.TaskState | Api.RunStatus} state @param {string} label */
export function mark(state, label = state) {
  const attributes = { class: "mark", "data-state": state, role: "img", "aria-label": label };
  return h("span", attributes, icon(state));
}

/**
 * While `act` is under way the button is marked busy, and ignores further presses.
 * @param {Child} label
 * @param {Action} act
 * @param {Attributes} attributes
 */
export function button(label, act, attributes = {}) {
  const onclick = (/** @type {Event} */ event) => whileBusy(event, act);
  return h("button", { type: "button", class: "button", onclick, ...attributes }, label);
}

/** @param {IconName} name @param {string} label @param {Action} act
 * @param {Attributes} attributes */
export function iconButton(name, label, act, attributes = {}) {
  return button(icon(name), act, {
    class: "button quiet square",
    "aria-label": label,
    title: label,
    ...attributes,
  });
}

/** Ignores the second half of a double click, which would answer the card that has moved up since.
 * @param {string} label @param {() => unknown} answer @param {string} kind Its class. */
export function answerButton(label, answer, kind = "button primary") {
  const isRepeat = (/** @type {Event} */ event) => event instanceof UIEvent && event.detail > 1;
  return button(label, (event) => isRepeat(event) || answer(), { class: kind });
}

/**
 * @param {string} kind Its class.
 * @param {(values: Record<string, string>, form: HTMLFormElement) => Promise<unknown>} submit
 *   The form is cleared if this gives something truthy.
 * @param {Child[]} children
 */
export function form(kind, submit, ...children) {
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const element = /** @type {HTMLFormElement} */ (event.currentTarget);
    whileBusy(event, async () => {
      if (await submit(valuesOf(element), element)) element.reset();
    });
  };
  return h("form", { class: kind, onsubmit }, ...children);
}

/** @param {HTMLFormElement} element @returns {Record<string, string>} */
export function valuesOf(element) {
  const entries = [...new FormData(element)].map(([name, value]) => [name, String(value)]);
  return Object.fromEntries(entries);
}

/** @param {Event} event @param {Action} act */
async function whileBusy(event, act) {
  const element = /** @type {HTMLElement} */ (event.currentTarget);
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await act(event);
  } finally {
    element.ariaBusy = null;
  }
}

/** A box named `text`, in which Enter submits and Shift+Enter starts a line.
 * @param {string} label @param {string} placeholder */
export function messageBox(label, placeholder = label) {
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    /** @type {HTMLTextAreaElement} */ (event.currentTarget).form?.requestSubmit();
  };
  const attributes = { name: "text", rows: 1, required: true, "aria-label": label };
  return h("textarea", { ...attributes, placeholder, onkeydown });
}

/** @param {string} label */
export function submitButton(label) {
  return h("button", "button primary", label);
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  const attributes = { class: "field", "data-key": label };
  return h(
    "div",
    attributes,
    h("label", {}, h("span", {}, label), control),
    hint && h("small", {}, hint),
  );
}

/** @param {string} name @param {string} label */
export function checkbox(name, label) {
  return h("label", "check", h("input", { type: "checkbox", name }), label);
}

/** Radio buttons, of which the first is chosen.
 * @param {string} name @param {string} legend @param {[value: string, label: string][]} options */
export function choice(name, legend, options) {
  const radios = options.map(([value, label], index) =>
    h("label", "check", h("input", { type: "radio", name, value, checked: index === 0 }), label),
  );
  return h("fieldset", "stack tight choice", h("legend", {}, legend), radios);
}

/** @param {string} value @param {string} label */
export function option(value, label = value) {
  const element = h("option", { "data-key": value }, label);
  element.value = value;
  return element;
}

/** @param {string} label @param {string[]} names @param {string} current
 * @param {(name: string) => string} linkTo */
export function tabs(label, names, current, linkTo) {
  const tab = (/** @type {string} */ name) =>
    h("a", { href: linkTo(name), "aria-current": name === current && "page" }, capitalized(name));
  return h("nav", { class: "tabs", "aria-label": label }, names.map(tab));
}

/** @param {string} label @param {[state: string, amount: number][]} parts @param {number} total */
export function meter(label, parts, total) {
  const segments = parts.map(([state, amount]) =>
    h("i", {
      "data-key": state,
      "data-state": state,
      style: `width:${(100 * amount) / (total || 1)}%`,
    }),
  );
  return h("div", { class: "meter", role: "img", "aria-label": label }, segments);
}

/** @param {[name: string, value: Child][]} pairs Those with no value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    "facts",
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {string} kind @param {string[]} headings @param {HTMLElement[]} rows */
export function table(kind, headings, rows) {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      headings.map((it) => h("th", { scope: "col" }, it)),
    ),
  );
  return h(
    "div",
    { class: "table card", tabindex: 0 },
    h("table", kind, head, h("tbody", {}, rows)),
  );
}

/** @param {string} iso */
export function time(iso) {
  return h("time", { datetime: iso, title: iso }, moment(iso));
}

/** @param {string} title @param {Child} subtitle @param {Child[]} actions */
export function pageHeader(title, subtitle, ...actions) {
  const words = h("div", "grow", h("h1", {}, title), h("p", "muted", subtitle));
  return h("header", "page-header", words, ...actions);
}

/** @param {IconName} name @param {string} title @param {Child} text @param {Child} [action] */
export function empty(name, title, text, action) {
  return h("div", "empty", icon(name), h("h2", {}, title), h("p", {}, text), action);
}

export function loading() {
  return h("div", { class: "loading", role: "status" }, icon("running"), "Loading…");
}

/** @param {{message: string, hint: string}} apiError */
export function errorMessage({ message, hint }) {
  // A mistake in a file is marked by characters on the line below it, so the columns must line up.
  const problem = message.includes("\n") ? diagnostic(message) : h("p", {}, capitalized(message));
  const words = [problem, hint && h("p", "muted", capitalized(hint))];
  return h("div", { class: "problem notice", "data-state": "failed", role: "alert" }, words);
}

/** @param {string} text */
export function diagnostic(text) {
  return h("pre", { class: "diagnostic", tabindex: 0 }, text);
}

/** What a command printed. If it is long, it scrolls.
 * @param {string} text */
export function output(text) {
  return h("pre", { class: "block scrolls", tabindex: 0 }, text);
}

/** The end of a log. It opens at its last line, and stays there as it grows.
 * @param {string} text */
export function logTail(text) {
  return h("div", { class: "log-tail block", tabindex: 0 }, h("pre", {}, text));
}

/** @param {string} title @param {Child[]} body */
export function section(title, ...body) {
  return h(
    "section",
    { class: "stack tight", "data-key": title },
    h("h3", "caption", title),
    ...body,
  );
}

/** A task's name on one line. An item that does not fit loses its start, as items differ at the end.
 * @param {Pick<Api.TaskStatus, "id" | "label" | "group">} task */
export function taskName({ id, label, group }) {
  if (!group) return h("b", "clip", id);
  return h("b", { class: "clip start", title: id }, h("bdi", { dir: "ltr" }, label ?? id));
}

/** The button that lengthens a list which has been cut short.
 * @param {number} hidden @param {string} which @param {Action} act */
export function moreButton(hidden, which, act) {
  const label = `Show ${which} (${number(hidden)} more)`;
  return hidden > 0 && button(label, act, { class: "button more" });
}

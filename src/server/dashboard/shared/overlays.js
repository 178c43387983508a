// What appears above the page: toasts and dialogs.

import { refusalOf } from "./connection.js";
import { h } from "./dom.js";
import { capitalized } from "./format.js";
import { button, form, iconButton, mark, problem, submitButton } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Connection } from "./connection.js" */

const MOST_TOASTS = 3;

export const toasts = h("div", { class: "toasts", role: "log", "aria-label": "Notifications" });

/** @param {"done" | "failed"} state @param {string} text @param {string | null} [detail] */
export function toast(state, text, detail) {
  const words = h("div", "grow", h("p", {}, capitalized(text)), detail && h("p", "muted", detail));
  const element = h("div", "toast", mark(state), words);
  element.append(iconButton("close", "Dismiss", () => element.remove()));
  toasts.append(element);
  if (toasts.children.length > MOST_TOASTS) toasts.firstElementChild?.remove();
  setTimeout(() => element.remove(), state === "failed" || detail ? 12_000 : 4000);
}

/**
 * Gives an order, and says how it went. Resolves to whether it was carried out.
 * @param {Connection} connection
 * @param {string} method
 * @param {object} params
 * @param {string} [success] For a method that gives no message of its own.
 */
export async function perform(connection, method, params, success) {
  try {
    announce(await connection.order(method, params), success);
    return true;
  } catch (error) {
    const { message, hint } = refusalOf(error);
    toast("failed", message, hint);
    return false;
  }
}

/** @param {Api.Outcome} outcome @param {string} [success] */
export function announce({ message, reason, next_step }, success) {
  const detail = reason ?? (next_step && `To continue: ${next_step}`);
  const text = message ?? success ?? (detail && "Sent.");
  if (text) toast("done", text, detail);
}

/** @param {string} text */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("done", "Copied.");
  } catch {
    toast("failed", "The browser does not allow copying here.", text);
  }
}

/** @param {string} title @param {Child[]} children */
export function openDialog(title, ...children) {
  const dialog = h("dialog", { "aria-label": title });
  const close = iconButton("close", "Close", () => dialog.close());
  dialog.append(h("div", "stack", h("header", "row", h("h2", "grow", title), close), ...children));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A form in a dialog. If `submit` is refused, the dialog stays open and says why.
 * @param {string} title
 * @param {string} verb
 * @param {Child} body
 * @param {(values: Record<string, string>) => Promise<unknown>} submit
 */
export function ask(title, verb, body, submit) {
  const trouble = h("div", "trouble");
  const back = button("Back", () => dialog.close());
  const attempt = (/** @type {Record<string, string>} */ values) =>
    submit(values).then(
      () => dialog.close(),
      (error) => trouble.replaceChildren(problem(refusalOf(error))),
    );
  const buttons = h("footer", "row end", back, submitButton(verb));
  const dialog = openDialog(title, form("stack", attempt, body, trouble, buttons));
  /** @type {HTMLElement | null} */
  const first = dialog.querySelector("form :is(input, textarea, select)");
  (first ?? back).focus();
  return dialog;
}

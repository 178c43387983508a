// Toasts and dialogs, which appear above the page.

import { toApiError } from "./connection.js";
import { h } from "./dom.js";
import { capitalized } from "./format.js";
import { button, errorMessage, form, iconButton, mark, submitButton } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Connection, Outcome } from "./connection.js" */

const MAX_TOASTS = 3;

export const toasts = h("div", { class: "toasts", role: "log", "aria-label": "Notifications" });

/** @param {"done" | "failed"} state @param {string} text @param {string | null} [detail] */
export function toast(state, text, detail) {
  const words = h("div", "grow", h("p", {}, capitalized(text)), detail && h("p", "muted", detail));
  const element = h("div", "toast", mark(state), words);
  element.append(iconButton("close", "Dismiss", () => element.remove()));
  toasts.append(element);
  if (toasts.children.length > MAX_TOASTS) toasts.firstElementChild?.remove();
  setTimeout(() => element.remove(), state === "failed" || detail ? 12_000 : 4000);
}

/**
 * Performs an operation, and shows its result as a toast. Resolves to whether it succeeded.
 * @param {Connection} connection
 * @param {string} method
 * @param {object} params
 * @param {string} [success] For a method that gives no message of its own.
 */
export async function perform(connection, method, params, success) {
  try {
    toastResult(await connection.mutate(method, params), success);
    return true;
  } catch (error) {
    const { message, hint } = toApiError(error);
    toast("failed", message, hint);
    return false;
  }
}

/** @param {Outcome} outcome @param {string} [success] */
export function toastResult({ message, reason, next_step }, success) {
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
export function openFormDialog(title, verb, body, submit) {
  const errorBox = h("div", "trouble");
  const back = button("Back", () => dialog.close());
  const attempt = (/** @type {Record<string, string>} */ values) =>
    submit(values).then(
      () => dialog.close(),
      (error) => errorBox.replaceChildren(errorMessage(toApiError(error))),
    );
  const buttons = h("footer", "row end", back, submitButton(verb));
  const dialog = openDialog(title, form("stack", attempt, body, errorBox, buttons));
  /** @type {HTMLElement | null} */
  const first = dialog.querySelector("form :is(input, textarea, select)");
  (first ?? back).focus();
  return dialog;
}

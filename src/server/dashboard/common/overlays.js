// Toasts and dialogs, which appear above the page.

import { toApiError } from "./connection.js";
import { focusAround, h, remove } from "./dom.js";
import { withDraft } from "./drafts.js";
import { capitalized } from "./format.js";
import { button, errorMessage, form, iconButton, mark, submitButton } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Connection, Outcome } from "./connection.js" */

const MAX_TOASTS = 3;

export const toasts = h("div", { class: "toasts", role: "log", "aria-label": "Notifications" });

/** @param {"done" | "waiting" | "failed"} state @param {string} text @param {string | null} [detail] */
export function toast(state, text, detail) {
  const words = h(
    "div",
    "grow",
    h("p", {}, capitalized(text)),
    detail && h("p", "muted words", capitalized(detail)),
  );
  const element = h("div", "toast", mark(state), words);
  element.append(iconButton("close", "Dismiss", () => remove(element)));
  toasts.append(element);
  if (toasts.children.length > MAX_TOASTS) toasts.firstElementChild?.remove();
  setTimeout(() => remove(element), state !== "done" || detail ? 12_000 : 4000);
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
    toastError(error);
    return false;
  }
}

/** @param {unknown} error */
export function toastError(error) {
  const { message, hint } = toApiError(error);
  toast("failed", message, hint);
}

/** @param {Outcome} outcome @param {string} [success] */
export function toastResult({ message, state, reason, next_step, warnings }, success) {
  if (state === "undeliverable") return toast("failed", "Nobody will read this.", reason);
  if (warnings?.length) {
    const [first, ...rest] = [message ?? [], warnings].flat();
    return toast("waiting", first, rest.join("\n"));
  }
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

/** They lie outside the page, so they would stay above the sign-in screen with what they show. */
export function closeOverlays() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  toasts.replaceChildren();
}

/** @param {string} title @param {Child[]} children */
export function openDialog(title, ...children) {
  const dialog = h("dialog", { "aria-label": title });
  const close = iconButton("close", "Close", () => dialog.close());
  dialog.append(h("div", "stack", h("header", "row", h("h2", "grow", title), close), ...children));
  dialog.onclose = () => {
    dialog.remove();
    // The button that opened it may have gone in the meantime.
    if (document.activeElement === document.body) focusAround(null);
  };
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
 * @param {unknown[]} [draft] The name under which its text is kept if it is closed unsent.
 */
export function openFormDialog(title, verb, body, submit, draft) {
  const errorBox = h("div", "trouble");
  const back = button("Back", () => dialog.close());
  const attempt = (/** @type {Record<string, string>} */ values) =>
    submit(values).then(
      () => {
        element.reset();
        dialog.close();
      },
      (error) => errorBox.replaceChildren(errorMessage(toApiError(error))),
    );
  const buttons = h("footer", "row end", back, submitButton(verb));
  const element = form("stack", attempt, body, errorBox, buttons);
  const dialog = openDialog(title, draft ? withDraft(draft, element) : element);
  /** @type {HTMLElement | null} */
  const first = dialog.querySelector(
    "form :is(input:not([type=radio]), :checked, textarea, select)",
  );
  (first ?? back).focus();
  return dialog;
}

/**
 * Asks before an operation that cannot simply be taken back.
 * @param {Connection} connection
 * @param {{title: string, effect: string, verb: string, success?: string}} words
 * @param {string} method
 * @param {object} params
 */
export function confirmAndPerform(connection, { title, effect, verb, success }, method, params) {
  openFormDialog(title, verb, h("p", "words", effect), async () =>
    toastResult(await connection.mutate(method, params), success),
  );
}

// Calls the person back with a browser notification, if they have asked for that.

import { toast } from "../common/overlays.js";
import { loadPreference, savePreference } from "../common/preferences.js";
import { link, taskLink } from "../common/router.js";
import { iconButton } from "../common/widgets.js";

/** @import { Observable } from "../common/observable.js" */
/** @import { App } from "./shell.js" */

const MAX_BODY_LENGTH = 200;

function isOn() {
  return loadPreference("notify") !== null && globalThis.Notification?.permission === "granted";
}

export function notificationButton() {
  const toggle = async () => {
    if (isOn()) {
      savePreference("notify", null);
      toast("done", "Notifications are off.");
    } else if ((await globalThis.Notification?.requestPermission()) === "granted") {
      savePreference("notify", "on");
      toast("done", "You will be told when a task needs you, or a run stops.");
    } else {
      toast("failed", "The browser does not allow notifications here.", "See its site settings.");
    }
    element.ariaPressed = String(isOn());
  };
  const element = iconButton("bell", "Notify me", toggle, { "aria-pressed": String(isOn()) });
  return element;
}

/** What waited or had stopped already when the page opened is no news.
 * @param {App} app @param {AbortSignal} signal */
export function notifyOfNews({ needs, runs }, signal) {
  onNewItems(needs, signal, JSON.stringify, ([first, ...others]) => {
    const [title, href] = others.length
      ? [`${others.length + 1} things need you`, link(["attention"])]
      : [`${first.task} needs you`, taskLink(first.run, first.task)];
    notify(title, `${first.run}: ${first.text}`, href);
  });
  // A short run may never be seen going.
  const keyOf = (/** @type {Api.RunListing} */ { id, status }) => `${id} ${status}`;
  onNewItems(runs, signal, keyOf, (changed) => {
    for (const { id, status, reason } of changed) {
      if (status !== "running") notify(`Run ${id}: ${status}`, reason ?? "", link(["runs", id]));
    }
  });
}

/**
 * Calls `react` with the items whose keys the list lacked before, if there are any.
 * @template Item
 * @param {Observable<Item[] | null>} list
 * @param {AbortSignal} signal
 * @param {(item: Item) => string} keyOf
 * @param {(added: Item[]) => void} react
 */
function onNewItems(list, signal, keyOf, react) {
  /** @type {Set<string> | undefined} */
  let known;
  list.watch(signal, (items) => {
    if (!items) return;
    const added = items.filter((item) => known?.has(keyOf(item)) === false);
    known = new Set(items.map((item) => keyOf(item)));
    if (added.length) react(added);
  });
}

/** @param {string} title @param {string} text @param {string} href */
function notify(title, text, href) {
  if (!isOn() || document.hasFocus()) return;
  const body = text.slice(0, MAX_BODY_LENGTH);
  try {
    // With a tag, several open tabs show it only once.
    new Notification(title, { body, tag: `${title}\n${body}` }).onclick = () => {
      focus();
      location.hash = href;
    };
  } catch {
    // A phone's browser takes notifications only from a service worker, which the page has not.
  }
}

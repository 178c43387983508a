// Calls the person back with a browser notification, if they have asked for that.

import { toast } from "../common/overlays.js";
import { loadPreference, savePreference } from "../common/preferences.js";
import { link, taskLink } from "../common/router.js";
import { iconButton } from "../common/widgets.js";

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

/** @param {App} app @param {AbortSignal} signal */
export function notifyOfNews({ needs, runs }, signal) {
  /** What waited already when the page opened is no news.
   * @type {Set<string> | undefined} */
  let known;
  needs.watch(signal, (items) => {
    if (!items) return;
    const keyOf = (/** @type {Api.AttentionItem} */ need) => JSON.stringify(need);
    const [first, ...others] = items.filter((need) => known?.has(keyOf(need)) === false);
    known = new Set(items.map(keyOf));
    if (!first) return;
    const [title, href] = others.length
      ? [`${others.length + 1} things need you`, link(["attention"])]
      : [`${first.task} needs you`, taskLink(first.run, first.task)];
    notify(title, `${first.run}: ${first.text}`, href);
  });

  /** @type {Set<string>} */
  let going = new Set();
  runs.watch(signal, (all) => {
    for (const { id, status, reason } of all ?? []) {
      if (status === "running" || !going.has(id)) continue;
      notify(`Run ${id}: ${status}`, reason ?? "", link(["runs", id]));
    }
    going = new Set(all?.filter((run) => run.status === "running").map((run) => run.id));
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

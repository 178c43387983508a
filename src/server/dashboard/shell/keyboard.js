// Shortcuts that work on every page.

import { h } from "../common/dom.js";
import { openDialog } from "../common/overlays.js";
import { closeTaskLink, link, route } from "../common/router.js";
import { startRun } from "../runs/new-run-dialog.js";

/** @import { App } from "./shell.js" */

const GO_TO_PAGES = new Map([
  ["r", "runs"],
  ["n", "attention"],
  ["a", "agents"],
  ["t", "team"],
]);

const HELP = [
  ["n", "Start a run"],
  ["g r", "Go to Runs"],
  ["g n", "Go to Needs you"],
  ["g a", "Go to Agents"],
  ["g t", "Go to Team"],
  ["← ↑ ↓ →", "Move between the tasks of the graph"],
  ["↑ ↓ Enter", "Move between the lines of a review, and comment"],
  ["+ - 0", "Zoom the graph in, out, or to fit"],
  ["/", "Filter the list, or write a message"],
  ["Esc", "Close the task"],
  ["?", "Show these shortcuts"],
];

export function showShortcuts() {
  const rows = HELP.map(([keys, what]) =>
    h(
      "li",
      "row",
      h("span", "grow", what),
      keys.split(" ").map((key) => h("kbd", {}, key)),
    ),
  );
  openDialog("Keyboard shortcuts", h("ul", "stack tight", rows));
}

/** @param {App} app @param {AbortSignal} signal */
export function listenForShortcuts(app, signal) {
  let previous = "";
  const onKey = (/** @type {KeyboardEvent} */ event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (target instanceof HTMLElement && target.matches("input, textarea, select")) {
      if (key === "Escape") target.blur();
      return;
    }
    const place = previous === "g" && GO_TO_PAGES.get(key);
    previous = key;
    if (place) location.hash = link([place]);
    else if (key === "n" && app.canSteer) startRun(app);
    else if (key === "?") showShortcuts();
    else if (key === "/") focusTextBox();
    else if (key === "Escape" && route.value.query.has("task")) location.hash = closeTaskLink();
    else return;
    event.preventDefault();
  };
  addEventListener("keydown", onKey, { signal });
}

function focusTextBox() {
  /** @type {HTMLElement | null} */
  const box = document.querySelector("main :is(input[type=search], .composer textarea)");
  box?.focus();
}

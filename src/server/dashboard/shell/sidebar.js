// The sidebar: links to the pages and the latest runs, and who is signed in.

import { waitingCount } from "../attention/waiting.js";
import { h, show } from "../common/dom.js";
import { number } from "../common/format.js";
import { icon } from "../common/icons.js";
import { link, route } from "../common/router.js";
import { switchTheme } from "../common/theme.js";
import { iconButton, mark } from "../common/widgets.js";
import { newRunButton } from "../runs/new-run-dialog.js";
import { showShortcuts } from "./keyboard.js";
import { notificationButton } from "./notifications.js";
import { brand } from "./sign-in.js";

/** @import { Child } from "../common/dom.js" */
/** @import { App } from "./shell.js" */

const MAX_RUNS = 12;

/** @param {App} app @param {AbortSignal} signal @param {() => void} signOut */
export function sidebar(app, signal, signOut) {
  const nav = h("nav", { "aria-label": "Main" });
  const draw = () => {
    const needs = waitingCount(app);
    const runs = app.runs.value?.slice(0, MAX_RUNS) ?? [];
    show(
      nav,
      entry(["runs"], icon("runs"), "Runs"),
      entry(["attention"], icon("inbox"), "Needs you", needs > 0 && h("span", "count", needs)),
      entry(["agents"], icon("agents"), "Agents"),
      entry(["team"], icon("team"), "Team"),
      runs.length > 0 && h("h2", "caption", "Latest runs"),
      runs.map(({ id, status, done, tasks }) =>
        entry(["runs", id], mark(status), id, h("small", {}, `${number(done)}/${number(tasks)}`)),
      ),
    );
  };
  for (const source of [route, app.runs, app.needs]) source.watch(signal, draw);

  const { token, name, role } = app.identity;
  const footer = h(
    "footer",
    "row",
    h("div", "grow", h("div", "clip", token ?? name), h("small", {}, role)),
    notificationButton(),
    iconButton("keys", "Keyboard shortcuts", showShortcuts),
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("leave", "Sign out", signOut),
  );
  return h(
    "aside",
    { class: "sidebar", "aria-label": "Sidebar" },
    brand(),
    newRunButton(app, "button"),
    nav,
    footer,
  );
}

/** @param {string[]} path @param {Child} symbol @param {string} label @param {Child} [amount] */
function entry(path, symbol, label, amount) {
  const [page = "runs", run] = route.value.path;
  const isCurrent = path[0] === page && (page !== "runs" || path[1] === run);
  const href = link(path);
  const attributes = { href, "data-key": href, "aria-current": isCurrent && "page" };
  return h("a", attributes, symbol, h("span", { class: "grow clip", title: label }, label), amount);
}

// The frame around every page, and the choice of page by the address.

import { agentsPage } from "../agents/page.js";
import { attentionPage } from "../attention/page.js";
import { waitingCount } from "../attention/waiting.js";
import { h, Slot, show } from "../common/dom.js";
import { loadLive } from "../common/live-updates.js";
import { Observable } from "../common/observable.js";
import { toastError } from "../common/overlays.js";
import { route } from "../common/router.js";
import { button, empty, iconButton, mark, pageHeader } from "../common/widgets.js";
import { reviewPage } from "../review/page.js";
import { runPage } from "../run/page.js";
import { runsPage } from "../runs/page.js";
import { teamPage } from "../team/page.js";
import { listenForShortcuts } from "./keyboard.js";
import { notifyOfNews } from "./notifications.js";
import { sidebar } from "./sidebar.js";
import { brand } from "./sign-in.js";

/** @import { Connection } from "../common/connection.js" */

/**
 * @typedef {object} App
 * @property {Connection} connection
 * @property {Api.CallerIdentity} identity
 * @property {boolean} canSteer
 * @property {Observable<Api.RunListing[] | null>} runs Newest first.
 * @property {Observable<Api.AttentionItem[] | null>} needs
 */

/** @typedef {{title: string, build: (app: App, signal: AbortSignal) => HTMLElement}} Page */

/** @type {Map<string, Page>} */
const PAGES = new Map([
  ["runs", { title: "Runs", build: runsPage }],
  ["attention", { title: "Needs you", build: attentionPage }],
  ["agents", { title: "Agents", build: agentsPage }],
  ["team", { title: "Team", build: teamPage }],
]);

/** @param {Connection} connection @param {Api.CallerIdentity} identity @param {AbortSignal} signal
 * @param {() => void} signOut */
export function shell(connection, identity, signal, signOut) {
  const app = openApp(connection, identity, signal);
  const page = new Slot(h("main", { tabindex: -1 }), signal);
  const banner = h("div", { class: "banner", role: "alert" });
  const waiting = h("span", "push");
  const menu = iconButton("menu", "Menu", () => setMenu(menu.ariaExpanded !== "true"));
  const element = h(
    "div",
    "shell",
    button("Skip to the content", () => page.element.focus(), { class: "button skip" }),
    h("header", "topbar", menu, brand(), waiting),
    sidebar(app, signal, signOut),
    h("div", "content", banner, page.element),
  );
  const setMenu = (/** @type {boolean} */ isOpen) => {
    menu.ariaExpanded = String(isOpen);
    element.classList.toggle("has-menu", isOpen);
  };
  const showTitle = () => {
    const { title } = pageAt(route.value.path);
    const needs = waitingCount(app);
    document.title = `${needs ? `(${needs}) ` : ""}${title} · orchestrate`;
    show(waiting, needs > 0 && h("a", { class: "count", href: "#/attention" }, `${needs} waiting`));
  };

  let shownKey = "";
  route.watch(signal, ({ path }) => {
    const { key, build } = pageAt(path);
    // The focus follows the person to the new page, and leaves a menu that closes.
    const movesFocus = key !== shownKey || menu.ariaExpanded === "true";
    shownKey = key;
    setMenu(false);
    page.hold(key, (life) => build(app, life));
    if (movesFocus) page.element.focus();
    showTitle();
  });
  for (const source of [app.needs, app.runs]) source.watch(signal, showTitle);
  connection.state.watch(signal, (state) => {
    element.dataset.connection = state;
    const words = "Connection lost. What you see may be out of date. Reconnecting…";
    show(banner, state === "lost" && [mark("blocked", "Warning"), words]);
  });
  listenForShortcuts(app, signal);
  notifyOfNews(app, signal);
  return element;
}

/** The page at an address. It is built again only when its `key` changes.
 * @param {string[]} path @returns {Page & {key: string}} */
function pageAt([name = "runs", run, task]) {
  if (name === "runs" && run) {
    return { key: `runs/${run}`, title: run, build: (app, life) => runPage(app, run, life) };
  }
  if (name === "review" && run && task) {
    const [key, title] = [`review/${run}/${task}`, `Review ${task}`];
    return { key, title, build: (app, life) => reviewPage(app, run, task, life) };
  }
  return { key: name, title: "Not found", build: notFound, ...PAGES.get(name) };
}

/** @param {Connection} connection @param {Api.CallerIdentity} identity @param {AbortSignal} signal */
function openApp(connection, identity, signal) {
  /** @type {App} */
  const app = {
    connection,
    identity,
    canSteer: identity.role !== "viewer",
    runs: new Observable(/** @type {Api.RunListing[] | null} */ (null)),
    needs: new Observable(/** @type {Api.AttentionItem[] | null} */ (null)),
  };
  const [runs, needs] = [() => connection.get("runs"), () => connection.get("attention")];
  loadLive(connection, signal, runs, (answer) => app.runs.set(answer.runs.reverse()), toastError);
  loadLive(connection, signal, needs, (answer) => app.needs.set(answer.items), toastError);
  // A merge, or a commit to a run's base, is made in another window and brings no notification.
  addEventListener("focus", () => connection.refresh(), { signal });
  return app;
}

function notFound() {
  const home = h("a", { class: "button", href: "#/" }, "See the runs");
  const advice = empty("cancelled", "There is no such page", "The link may be incomplete.", home);
  return h("div", "page narrow", pageHeader("Not found", ""), advice);
}

// The frame around every page, and the choice of page by the address.

import { agentsPage } from "../agents/page.js";
import { attentionPage } from "../attention/page.js";
import { h, Slot, show } from "../common/dom.js";
import { loadLive } from "../common/live-updates.js";
import { Observable } from "../common/observable.js";
import { toast } from "../common/overlays.js";
import { route } from "../common/router.js";
import { button, empty, iconButton, mark } from "../common/widgets.js";
import { runPage } from "../run/page.js";
import { runsPage } from "../runs/page.js";
import { teamPage } from "../team/page.js";
import { listenForShortcuts } from "./keyboard.js";
import { sidebar } from "./sidebar.js";
import { brand } from "./sign-in.js";

/** @import { Connection, ApiError } from "../common/connection.js" */

/**
 * @typedef {object} App
 * @property {Connection} connection
 * @property {Api.CallerIdentity} identity
 * @property {boolean} canSteer
 * @property {Observable<Api.RunListing[] | null>} runs Newest first.
 * @property {Observable<Api.AttentionItem[] | null>} needs
 */

/** @type {Map<string, {title: string, build: (app: App, signal: AbortSignal) => HTMLElement}>} */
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
    const [name = "runs", run] = route.value.path;
    const title = (name === "runs" && run) || PAGES.get(name)?.title || "Not found";
    const needs = app.needs.value?.length;
    document.title = `${needs ? `(${needs}) ` : ""}${title} · orchestrate`;
    show(waiting, !!needs && h("a", { class: "count", href: "#/attention" }, `${needs} waiting`));
  };

  route.watch(signal, ({ path: [name = "runs", run] }) => {
    const hadFocus = page.element.contains(document.activeElement);
    if (name === "runs" && run) page.hold(`runs/${run}`, (life) => runPage(app, run, life));
    else page.hold(name, (life) => PAGES.get(name)?.build(app, life) ?? notFound());
    if (hadFocus && document.activeElement === document.body) page.element.focus();
    setMenu(false);
    showTitle();
  });
  app.needs.watch(signal, showTitle);
  connection.state.watch(signal, (state) => {
    element.dataset.connection = state;
    const words = "Connection lost. What you see may be out of date. Reconnecting…";
    show(banner, state === "lost" && [mark("blocked", "Warning"), words]);
  });
  listenForShortcuts(app, signal);
  return element;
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
  const showError = (/** @type {ApiError} */ { message, hint }) => toast("failed", message, hint);
  const [runs, needs] = [() => connection.get("runs"), () => connection.get("attention")];
  loadLive(connection, signal, runs, (answer) => app.runs.set(answer.runs.reverse()), showError);
  loadLive(connection, signal, needs, (answer) => app.needs.set(answer.items), showError);
  return app;
}

function notFound() {
  const home = h("a", { class: "button", href: "#/" }, "See the runs");
  return empty("cancelled", "There is no such page", "The link may be incomplete.", home);
}

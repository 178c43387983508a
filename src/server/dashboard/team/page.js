// The page of one mailroom, a run's or the project's: its mail, chat, queue and ideas.

import { h, Slot, show } from "../common/dom.js";
import { link, route } from "../common/router.js";
import { loading, option, pageHeader, tabs } from "../common/widgets.js";
import { chatView, mailView } from "./mail-and-chat.js";
import { ideasView, queueView } from "./queue-and-ideas.js";

/** @import { App } from "../shell/shell.js" */

/** A run's id starts with a letter or a digit, so this cannot collide with one. */
const PROJECT = "_project";

/** @type {Record<string, (app: App, room: Partial<Api.MailScope>, signal: AbortSignal) => HTMLElement[]>} */
const VIEWS = { mail: mailView, chat: chatView, queue: queueView, ideas: ideasView };

/** @param {App} app @param {AbortSignal} signal */
export function teamPage(app, signal) {
  const head = h("div", "stack");
  const view = new Slot(h("div", "team-view"), signal);
  /** Chosen once, so that a new run does not switch the page while someone reads it. */
  let defaultRoom = "";
  const draw = () => {
    const runs = app.runs.value?.map((run) => run.id);
    if (!runs) return show(head, loading());
    defaultRoom ||= runs[0] ?? PROJECT;
    const [, room = defaultRoom, wanted] = route.value.path;
    const names = Object.keys(VIEWS);
    const tab = names.includes(wanted) ? wanted : names[0];
    const onchange = (/** @type {Event} */ { target }) => {
      location.hash = link(["team", /** @type {HTMLSelectElement} */ (target).value, tab]);
    };
    const rooms = [option(PROJECT, "The whole project"), ...runs.map((id) => option(id))];
    show(
      head,
      pageHeader(
        "Team",
        "What people and tasks say to each other",
        h("select", { "aria-label": "Room", onchange }, rooms),
      ),
      tabs("Parts of the room", names, tab, (name) => link(["team", room, name])),
    );
    const select = head.querySelector("select");
    if (select && select.value !== room) select.value = room;
    view.hold(`${room}/${tab}`, (life) =>
      VIEWS[tab](app, room === PROJECT ? { global: true } : { run: room }, life),
    );
  };
  route.watch(signal, draw);
  app.runs.watch(signal, draw);
  return h("div", "page narrow team", head, view.element);
}

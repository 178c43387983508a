// The Queue and Ideas tabs of the Team page.

import { senderName } from "../common/delivery.js";
import { h } from "../common/dom.js";
import { withDraft } from "../common/drafts.js";
import { expiryTimer } from "../common/live-updates.js";
import { openFormDialog, perform, toastResult } from "../common/overlays.js";
import { taskLink } from "../common/router.js";
import { badge, button, empty, field, form, messageBox, submitButton } from "../common/widgets.js";
import { messageCard, teamLog } from "./log.js";

/** @import { App } from "../shell/shell.js" */

/** @type {Record<Api.QueueItem["state"], [Api.TaskState, string]>} */
const ITEM_BADGES = {
  open: ["pending", "Open"],
  offered: ["waiting", "Offered to"],
  claimed: ["running", "Claimed by"],
  task: ["running", "A task for"],
  done: ["done", "Done by"],
};

/** @param {App} app @param {Partial<Api.MailScope>} room @param {AbortSignal} signal */
export function queueView(app, room, signal) {
  const { connection, canSteer } = app;
  const reloadAt = expiryTimer(connection, signal);
  const load = async (/** @type {number} */ limit) => {
    const { items } = await connection.get("queue_list", { ...room, all: true });
    reloadAt(items.map((item) => item.until));
    const doneFirst = items.toSorted(
      (one, other) => Number(other.state === "done") - Number(one.state === "done"),
    );
    const cards = doneFirst.slice(-limit).map((item) => itemCard(app, room, item));
    return { cards, total: items.length };
  };
  const purpose = "File work that someone must own. Given to an agent, it becomes a task.";
  const log = teamLog("Queue", connection, signal, load, () =>
    empty("inbox", "The queue is empty", purpose),
  );
  const to = h("input", {
    name: "to",
    placeholder: "For anyone",
    "aria-label": "Member or agent",
    autocomplete: "off",
  });
  const composer = form(
    "composer",
    ({ text, to }) =>
      perform(connection, "queue_add", { ...room, text, to: to.trim() || undefined }),
    messageBox("Work to be done", "What is to be done?"),
    h("div", "row", to, h("small", "grow", "A member or an agent"), submitButton("Add")),
  );
  return canSteer ? [log, withDraft(["queue", room], composer)] : [log];
}

/** @param {App} app @param {Partial<Api.MailScope>} room @param {Api.QueueItem} item */
function itemCard(app, room, item) {
  const { id, state, owner, owner_by, body, note, declines, created_at } = item;
  const [tone, standing] = ITEM_BADGES[state];
  const name =
    state === "task" && room.run
      ? h("a", { class: "link strong", href: taskLink(room.run, id) }, id)
      : h("b", {}, id);
  const heading = [
    name,
    badge(tone, `${standing} ${owner_by ?? owner ?? ""}`.trim()),
    h("small", {}, `from ${senderName(item)}`),
  ];
  return messageCard(
    id,
    heading,
    created_at,
    h("p", "words", body),
    note && h("p", "words muted", note),
    declines.map(({ by, reason }) => h("p", "words muted", `Declined by ${by}: ${reason}`)),
    app.canSteer && itemActions(app, room, item),
  );
}

/** @param {App} app @param {Partial<Api.MailScope>} room @param {Api.QueueItem} item */
function itemActions({ connection, identity }, room, { id, state, owner, owner_by }) {
  /** @param {string} label @param {string} method */
  const step = (label, method) =>
    button(label, () => perform(connection, method, { ...room, id }), { "data-key": label });
  /** @param {string} label @param {string} method @param {string} name @param {string} question */
  const stepWith = (label, method, name, question) => {
    const submit = async (/** @type {Record<string, string>} */ values) =>
      toastResult(await connection.mutate(method, { ...room, id, ...values }));
    const open = () =>
      openFormDialog(
        `${label}: ${id}`,
        label,
        field(question, h("input", { name, required: true })),
        submit,
        [method, room, id],
      );
    return button(label, open, { "data-key": label });
  };
  const isOwn = owner === identity.name && [null, identity.token].includes(owner_by);
  const isHeld = state === "claimed" || state === "offered";
  const mayTakeAway = isHeld && !isOwn && identity.role === "admin";
  const buttons = [
    (state === "open" || (state === "offered" && isOwn)) && step("Claim", "queue_claim"),
    state === "claimed" && isOwn && step("Mark done", "queue_done"),
    ((state === "claimed" && isOwn) || mayTakeAway) &&
      stepWith("Hand off", "queue_handoff", "to", "To which member or agent?"),
    isHeld && isOwn && stepWith("Decline", "queue_decline", "reason", "Why?"),
    mayTakeAway && stepWith("Release", "queue_decline", "reason", "Why?"),
  ];
  return buttons.some(Boolean) && h("div", "row wrap", buttons);
}

/** @param {App} app @param {Partial<Api.MailScope>} room @param {AbortSignal} signal */
export function ideasView({ connection, canSteer }, room, signal) {
  const card = (/** @type {Api.Idea} */ { id, from, by, text, item, created_at }) => {
    const promote = () => perform(connection, "stream_promote", { ...room, idea: id });
    const heading = [
      h("b", {}, senderName({ from, by })),
      item && h("span", "tag", `queued as ${item}`),
    ];
    return messageCard(
      id,
      heading,
      created_at,
      h("p", "words", text),
      canSteer && !item && h("div", "row", button("Put in the queue", promote)),
    );
  };
  const load = async (/** @type {number} */ limit) => {
    const { ideas } = await connection.get("stream_list", room);
    return { cards: ideas.slice(-limit).map(card), total: ideas.length };
  };
  const purpose = "Note what nobody need own or answer yet.";
  const log = teamLog("Ideas", connection, signal, load, () =>
    empty("file", "No ideas yet", purpose),
  );
  const composer = form(
    "composer",
    ({ text }) => perform(connection, "stream_add", { ...room, text }),
    messageBox("Idea", "Note an idea…"),
    h("div", "row end", submitButton("Add")),
  );
  return canSteer ? [log, withDraft(["idea", room], composer)] : [log];
}

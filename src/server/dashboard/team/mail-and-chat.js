// The Mail and Chat tabs of the Team page.

import { toApiError } from "../common/connection.js";
import { deliveryBadge, deliveryDetail, senderName } from "../common/delivery.js";
import { h, show } from "../common/dom.js";
import { withDraft } from "../common/drafts.js";
import { openDialog, perform } from "../common/overlays.js";
import {
  button,
  checkbox,
  empty,
  errorMessage,
  form,
  loading,
  messageBox,
  option,
  submitButton,
} from "../common/widgets.js";
import { messageCard, teamLog } from "./log.js";

/** @import { Connection } from "../common/connection.js" */
/** @import { App } from "../shell/shell.js" */

/**
 * A message, with the extra fields that the page reads. The Rust type keeps them in a map.
 * `derived` is present if the message only repeats an event of the run.
 * @typedef {Api.Message & { by?: string, derived?: string, is_cut?: boolean }} Message
 */

const MAX_SUGGESTIONS = 200;
const MAX_UNFOLDED_LENGTH = 400;

/** @param {App} app @param {Partial<Api.MailScope>} room @param {AbortSignal} signal */
export function mailView({ connection, canSteer }, room, signal) {
  const members = h("datalist", { id: "members" });
  const load = async (/** @type {number} */ limit) => {
    const [summary, outbox] = await Promise.all([
      connection.get("mail_summary", { ...room, limit }),
      connection.get("mail_outbox", { ...room, limit }),
    ]);
    show(
      members,
      summary.members.slice(0, MAX_SUGGESTIONS).map(({ name }) => option(name)),
    );
    const sent = new Map(
      outbox.messages.map((message) => [`${message.id} ${message.to}`, message]),
    );
    const card = (/** @type {Message} */ message) =>
      mailCard(message, sent.get(`${message.id} ${message.to}`), () =>
        openWhole(connection, room, message),
      );
    return { cards: summary.timeline.map(card), total: summary.total };
  };
  const purpose = "Handoffs, questions and reports between members appear here.";
  const log = teamLog("Mail", connection, signal, load, () => empty("inbox", "No mail", purpose));
  const to = h("input", {
    name: "to",
    list: "members",
    required: true,
    placeholder: "To",
    "aria-label": "To",
    autocomplete: "off",
  });
  const composer = form(
    "composer",
    ({ to, text }) => perform(connection, "mail_send", { ...room, to: to.trim(), body: text }),
    messageBox("Mail", "Write to one member…"),
    h("div", "row", to, members, h("span", "grow"), submitButton("Send")),
  );
  return canSteer ? [log, withDraft(["mail", room], composer)] : [log];
}

/** @param {Message} message @param {Api.DeliveryStatus | undefined} delivery @param {() => void} showWhole */
function mailCard(message, delivery, showWhole) {
  const { id, to, type, subject, body, created_at, derived, is_cut } = message;
  const heading = [
    h("b", {}, senderName(message)),
    h("span", "muted", "to"),
    h("b", {}, to),
    h("span", "tag", type.replace("_", " ")),
    delivery && deliveryBadge(delivery),
  ];
  const repeats = body.trimStart().startsWith(subject.replace(/…$/, ""));
  const words =
    // What the run writes by itself would bury what members say.
    body.length > MAX_UNFOLDED_LENGTH || (derived && !repeats && body)
      ? h(
          "details",
          {},
          h("summary", {}, h("span", "words", subject || "Message")),
          h("p", "words muted", body),
          is_cut && button("Show the whole message", showWhole),
        )
      : [
          !repeats && h("p", "words", subject),
          body && h("p", repeats ? "words" : "words muted", body),
        ];
  return messageCard(id, heading, created_at, words, delivery && deliveryDetail(delivery));
}

/** @param {Connection} connection @param {Partial<Api.MailScope>} room @param {Message} message */
async function openWhole(connection, room, { id, subject }) {
  const body = h("div", { tabindex: 0 }, loading());
  openDialog(subject || "Message", body).classList.add("wide");
  try {
    const { messages } = await connection.get("mail_check", { ...room, id, all: true });
    show(body, h("p", "words", messages[0].body));
  } catch (error) {
    show(body, errorMessage(toApiError(error)));
  }
}

/** @param {App} app @param {Partial<Api.MailScope>} room @param {AbortSignal} signal */
export function chatView({ connection, canSteer }, room, signal) {
  const card = (/** @type {Message} */ { id, from, by, type, body, created_at }) =>
    messageCard(
      id,
      [h("b", {}, senderName({ from, by })), type === "summary" && h("span", "tag", "decision")],
      created_at,
      h("p", "words", body),
    );
  const load = async (/** @type {number} */ limit) => {
    const { messages, total } = await connection.get("chat_history", { ...room, limit });
    return { cards: messages.map(card), total };
  };
  const purpose = "What is said here appears in later briefs, and wakes nobody.";
  const log = teamLog("Chat", connection, signal, load, () =>
    empty("team", "The chat is quiet", purpose),
  );
  const composer = form(
    "composer",
    ({ text, decision }) =>
      perform(connection, "chat_post", { ...room, text, decision: Boolean(decision) }),
    messageBox("Chat message", "Tell the whole team…"),
    h(
      "div",
      "row",
      checkbox("decision", "It is a decision"),
      h("span", "grow"),
      submitButton("Post"),
    ),
  );
  return canSteer ? [log, withDraft(["chat", room], composer)] : [log];
}

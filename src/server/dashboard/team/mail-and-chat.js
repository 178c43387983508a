// The Mail and Chat tabs of the Team page.

import { h, show, showLog } from "../common/dom.js";
import { number } from "../common/format.js";
import { loadLiveInto } from "../common/live-updates.js";
import { perform } from "../common/overlays.js";
import {
  checkbox,
  empty,
  form,
  messageBox,
  option,
  submitButton,
  time,
} from "../common/widgets.js";

/** @import { Child } from "../common/dom.js" */
/** @import { App } from "../shell/shell.js" */

/**
 * A message, with the two extra fields that the page reads. The Rust type keeps them in a map.
 * `derived` is present if the message only repeats an event of the run.
 * @typedef {Api.Message & { by?: string, derived?: string }} Message
 */

const MAX_MESSAGES = 200;
const MAX_SUGGESTIONS = 200;
const MAX_UNFOLDED_LENGTH = 400;

/** @param {string} label */
export function teamLog(label) {
  return h("div", { class: "team-log", role: "log", "aria-label": label, tabindex: 0 });
}

/** @param {string} key @param {Child} heading @param {string} at @param {Child[]} body */
export function messageCard(key, heading, at, ...body) {
  const header = h("header", "row wrap", heading, h("small", "push", time(at)));
  return h("article", { class: "post card", "data-key": key }, header, ...body);
}

/** @param {App} app @param {Partial<Api.MailScope>} room @param {AbortSignal} signal */
export function mailView({ connection, canSteer }, room, signal) {
  const log = teamLog("Mail");
  const members = h("datalist", { id: "members" });
  const load = () => connection.get("mail_summary", { ...room, limit: MAX_MESSAGES });
  loadLiveInto(log, connection, signal, load, (summary) => {
    const { timeline, total } = summary;
    showLog(
      log,
      total > timeline.length &&
        h("small", {}, `The latest ${timeline.length} of ${number(total)}.`),
      timeline.map(mailCard),
      !total &&
        empty("inbox", "No mail", "Handoffs, questions and reports between members appear here."),
    );
    show(
      members,
      summary.members.slice(0, MAX_SUGGESTIONS).map(({ name }) => option(name)),
    );
  });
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
  return canSteer ? [log, composer] : [log];
}

/** Every person is the member `user`, and is told from the others by the name of their token.
 * @param {{ from: string, by?: string | null }} said */
export function senderName({ from, by }) {
  return (from === "user" && by) || from;
}

/** @param {Message} message */
function mailCard({ id, from, by, to, type, subject, body, created_at, derived }) {
  const heading = [
    h("b", {}, senderName({ from, by })),
    h("span", "muted", "to"),
    h("b", {}, to),
    h("span", "tag", type.replace("_", " ")),
  ];
  const repeats = body.trimStart().startsWith(subject.replace(/…$/, ""));
  const words =
    // What the run writes by itself would bury what members say.
    body.length > MAX_UNFOLDED_LENGTH || (derived && !repeats && body)
      ? h("details", {}, h("summary", {}, subject || "Message"), h("p", "words muted", body))
      : [
          !repeats && h("p", "words", subject),
          body && h("p", repeats ? "words" : "words muted", body),
        ];
  return messageCard(id, heading, created_at, words);
}

/** @param {App} app @param {Partial<Api.MailScope>} room @param {AbortSignal} signal */
export function chatView({ connection, canSteer }, room, signal) {
  const log = teamLog("Chat");
  const line = (/** @type {Message} */ { id, from, by, type, body, created_at }) =>
    messageCard(
      id,
      [h("b", {}, senderName({ from, by })), type === "summary" && h("span", "tag", "decision")],
      created_at,
      h("p", "words", body),
    );
  const load = () => connection.get("chat_history", { ...room, limit: MAX_MESSAGES });
  loadLiveInto(log, connection, signal, load, ({ messages }) => {
    const purpose = "What is said here appears in later briefs, and wakes nobody.";
    showLog(
      log,
      messages.length ? messages.map(line) : empty("team", "The chat is quiet", purpose),
    );
  });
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
  return canSteer ? [log, composer] : [log];
}

// The foot of a task's panel: what people have written to it, how far that has got, and a box for more.

import { deliveryBadge, deliveryDetail, senderName } from "../../common/delivery.js";
import { h, showLog } from "../../common/dom.js";
import { withDraft } from "../../common/drafts.js";
import { loadLive } from "../../common/live-updates.js";
import { perform } from "../../common/overlays.js";
import { link } from "../../common/router.js";
import { checkbox, form, messageBox, submitButton, time } from "../../common/widgets.js";

/** @import { App } from "../../shell/shell.js" */

export const FINAL_STATES = ["done", "failed", "skipped", "cancelled", "dropped"];
const MAX_MESSAGES = 20;

/** @param {App} app @param {string} run @param {string} task @param {AbortSignal} signal */
export function sentMessages({ connection }, run, task, signal) {
  const attributes = {
    class: "sent",
    "aria-label": "What you have sent",
    tabindex: 0,
    hidden: true,
  };
  const element = h("section", attributes);
  const entry = (/** @type {Api.SentMessage} */ message) =>
    h(
      "article",
      { class: "stack tight", "data-key": message.id },
      h(
        "header",
        "row wrap",
        h("b", "words", senderName(message)),
        deliveryBadge(message),
        h("small", "push", time(message.created_at)),
      ),
      h("p", "words", message.body || message.subject),
      deliveryDetail(message),
    );
  loadLive(
    connection,
    signal,
    () => connection.get("mail_outbox", { run, to: task, limit: MAX_MESSAGES }),
    ({ messages }) => {
      element.hidden = !messages.length;
      const all = h(
        "a",
        { class: "link", href: link(["team", run]) },
        "Earlier ones are in the run's mail",
      );
      showLog(element, messages.length === MAX_MESSAGES && all, messages.map(entry));
    },
    // The panel itself says when there is no such task.
    () => {},
  );
  return element;
}

/** @param {App} app @param {string} run @param {Api.TaskStatus} task */
export function composer({ connection }, run, { id: task, status, agent, can_hear }) {
  const hasEnded = FINAL_STATES.includes(status);
  // A task that never started has no session to go on with.
  if (!can_hear || status === "dropped" || (hasEnded && !agent)) return null;
  const send = (/** @type {Record<string, string>} */ { text, now }) => {
    const params = { run, task, text, now: Boolean(now), follow_up: hasEnded };
    return perform(connection, "send", params, `Sent to ${task}.`);
  };
  const hint = hasEnded
    ? "The task goes on. New work is checked and landed."
    : "It is read when the turn ends.";
  const element = form(
    "composer",
    send,
    messageBox("Message to the task", hasEnded ? "Ask for more work…" : "Write to the task…"),
    h(
      "div",
      "row",
      h("small", "grow", hint),
      status === "running" && checkbox("now", "Interrupt"),
      submitButton(hasEnded ? "Follow up" : "Send"),
    ),
  );
  return withDraft(["send", run, task], element);
}

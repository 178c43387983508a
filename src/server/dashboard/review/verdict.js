// The three answers to a review: approve the work, send it back to its author, or reject it.

import { h } from "../common/dom.js";
import { count } from "../common/format.js";
import { openFormDialog, perform, toastResult } from "../common/overlays.js";
import { answerButton, button, field } from "../common/widgets.js";
import { Comments } from "./comments.js";
import { requestText } from "./request-text.js";

/** @import { Connection } from "../common/connection.js" */

/** @param {Connection} connection @param {Api.AttentionItem} need @param {() => void} decided */
export function verdictButtons(connection, need, decided) {
  const { run, task, request, can_hear } = need;
  const comments = new Comments(need);
  /** @param {string} method @param {string} [message] */
  const decide = async (method, message) => {
    toastResult(await connection.mutate(method, { run, task, request, message }));
    comments.clear();
    decided();
  };
  const approve = async () => {
    const unsent = comments.all.length;
    if (!unsent) return (await perform(connection, "approve", { run, task, request })) && decided();
    const effect = h("p", {}, `The work lands, and nobody reads your ${count(unsent, "comment")}.`);
    openFormDialog(`Approve ${task}?`, "Approve anyway", effect, () => decide("approve"));
  };
  const requestChanges = () => {
    const { all } = comments;
    const box = h("textarea", { name: "message", rows: 4, required: all.length === 0 });
    const hint = all.length ? `It goes with your ${count(all.length, "comment")}:` : undefined;
    const listed = all.map(({ place, text }) => h("p", "words", h("b", {}, `${place}: `), text));
    openFormDialog(
      `Request changes to ${task}`,
      "Send back",
      [field("What must change?", box, hint), ...listed],
      ({ message }) => decide("request_changes", requestText(message, all)),
      ["request changes", run, task, request],
    );
  };
  const reject = () => {
    const effect =
      "The task fails, and those that need it will not run. Its work is kept at a ref.";
    openFormDialog(`Reject ${task}?`, "Reject the work", h("p", {}, effect), () => decide("deny"));
  };
  return [
    answerButton("Approve", approve),
    can_hear && button("Request changes", requestChanges),
    button("Reject", reject),
  ];
}

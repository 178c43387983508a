// The card of one thing that waits for a person, with the buttons that answer it.

import { h } from "../common/dom.js";
import { withDraft } from "../common/drafts.js";
import { confirmAndPerform, perform } from "../common/overlays.js";
import { link, taskLink } from "../common/router.js";
import { answerButton, badge, button, form, messageBox, submitButton } from "../common/widgets.js";
import { verdictButtons } from "../review/verdict.js";

/** @import { App } from "../shell/shell.js" */

/** @type {Record<Api.AttentionKind, string>} */
const KINDS = {
  permission: "Asks for permission",
  approval: "Needs approval to start",
  review: "Needs your review",
  signal: "Waits for a signal",
  blocked: "Has a question",
  drained: "Its agent is drained",
  no_worker: "Waits for a worker",
};

/** @param {App} app @param {Api.AttentionItem} need @param {boolean} namesTask */
export function attentionCard(app, need, namesTask) {
  const { run, task, kind, text } = need;
  const place = [h("span", "muted", `${run} / `), task];
  const [tag, look] = /** @type {["pre" | "p", string]} */ (
    kind === "permission" || kind === "signal" ? ["pre", "block"] : ["p", "words"]
  );
  const review = h("a", { class: "button", href: link(["review", run, task]) }, "Read the diff");
  return h(
    "article",
    // With the id in the key, a new question never inherits the focus of an answered one.
    {
      class: "need card",
      "data-key": JSON.stringify(need),
      "aria-label": `${task}: ${KINDS[kind]}`,
    },
    h(
      "header",
      "row wrap",
      namesTask && h("a", { class: "strong words", href: taskLink(run, task) }, place),
      badge(kind === "blocked" ? "blocked" : "waiting", KINDS[kind]),
    ),
    h(tag, { class: look, tabindex: 0 }, text),
    h(
      "div",
      "row wrap",
      kind === "review" && review,
      app.canSteer ? answers(app, need) : h("small", {}, "A viewer cannot answer."),
    ),
  );
}

/** @param {App} app @param {Api.AttentionItem} need */
function answers({ connection, identity }, need) {
  const { run, task, kind, signal, request, agents = [] } = need;
  /** @param {string} method @param {object} [more] */
  const give = (method, more) => perform(connection, method, { run, task, request, ...more });
  switch (kind) {
    case "permission":
      return [
        answerButton("Allow", () => give("approve")),
        answerButton("Deny", () => give("deny"), "button"),
      ];
    case "approval": {
      const effect = "The task fails, and those that need it will not run.";
      const words = { title: `Deny the start of ${task}?`, effect, verb: "Deny the start" };
      const deny = () => confirmAndPerform(connection, words, "deny", { run, task, request });
      return [answerButton("Approve", () => give("approve")), button("Deny", deny)];
    }
    case "review":
      return verdictButtons(connection, need, () => {});
    case "signal":
      return answerButton("Send the signal", () =>
        perform(connection, "signal", { run, name: signal }),
      );
    case "blocked": {
      const answer = (/** @type {Record<string, string>} */ { text }) => give("answer", { text });
      const fields = [messageBox("Your answer"), submitButton("Answer")];
      return withDraft(["answer", run, task, request], form("row grow", answer, fields));
    }
    case "drained":
      if (identity.role !== "admin") return h("small", {}, "Only an admin can restart an agent.");
      return agents.map((name) =>
        answerButton(`Restart ${name}`, () =>
          perform(connection, "agent_restart", { name }, `${name} is restarted.`),
        ),
      );
    case "no_worker":
      return h("small", {}, h("code", {}, "orchestrate pair"), " adds a worker.");
  }
}

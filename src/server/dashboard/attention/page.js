// The "Needs you" page: every request that waits for a person, with the buttons that answer it.

import { h, show } from "../common/dom.js";
import { count } from "../common/format.js";
import { openFormDialog, perform, toastResult } from "../common/overlays.js";
import { taskLink } from "../common/router.js";
import {
  badge,
  button,
  empty,
  field,
  form,
  loading,
  messageBox,
  pageHeader,
  submitButton,
} from "../common/widgets.js";

/** @import { App } from "../shell/shell.js" */

const MAX_CARDS = 200;

const KINDS = {
  permission: "Asks for permission",
  approval: "Needs approval to start",
  review: "Needs your review",
  signal: "Waits for a signal",
  blocked: "Has a question",
};

/** @param {App} app @param {AbortSignal} signal */
export function attentionPage(app, signal) {
  const element = h("div", "page narrow");
  app.needs.watch(signal, (needs) => {
    if (!needs) return show(element, loading());
    const calm = "Permission requests, approvals and questions from every run appear here.";
    const tasks = new Set(needs.map(({ run, task }) => `${run}/${task}`)).size;
    show(
      element,
      pageHeader("Needs you", tasks > 0 && `${count(tasks, "task")} cannot go on alone`),
      needs.length === 0 && empty("done", "Nothing needs you", calm),
      needs.slice(0, MAX_CARDS).map((need) => attentionCard(app, need, true)),
      needs.length > MAX_CARDS && h("p", "muted", "The rest appear as you answer these."),
    );
  });
  return element;
}

/** @param {App} app @param {Api.AttentionItem} need @param {boolean} namesTask */
export function attentionCard(app, need, namesTask) {
  const { run, task, kind, text } = need;
  const place = [h("span", "muted", `${run} / `), task];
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
    kind === "permission" || kind === "signal" ? h("pre", "block", text) : h("p", "words", text),
    app.canSteer ? answers(app, need) : h("small", {}, "A viewer cannot answer."),
  );
}

/** @param {App} app @param {Api.AttentionItem} need */
function answers({ connection }, { run, task, kind, signal, request }) {
  /** @param {string} method @param {object} [more] */
  const give = (method, more) => perform(connection, method, { run, task, request, ...more });
  const yes = (/** @type {string} */ label) =>
    button(
      label,
      once(() => give("approve")),
      { class: "button primary" },
    );
  const no = (/** @type {string} */ label) =>
    button(
      label,
      once(() => give("deny")),
    );
  const requestChanges = () => {
    const box = h("textarea", { name: "message", rows: 4, required: true });
    openFormDialog(
      `Request changes to ${task}`,
      "Send back",
      field("What must change?", box),
      async ({ message }) =>
        toastResult(await connection.mutate("deny", { run, task, message, request })),
    );
  };
  switch (kind) {
    case "permission":
      return h("div", "row", yes("Allow"), no("Deny"));
    case "approval":
      return h("div", "row", yes("Approve"), no("Deny"));
    case "review": {
      const diff = h("a", { class: "button", href: taskLink(run, task, "diff") }, "Read the diff");
      return h(
        "div",
        "row wrap",
        yes("Approve"),
        diff,
        button("Request changes", requestChanges),
        no("Reject"),
      );
    }
    case "signal": {
      const send = () => perform(connection, "signal", { run, name: signal });
      return h("div", "row", button("Send the signal", once(send), { class: "button primary" }));
    }
    case "blocked":
      return form(
        "row",
        ({ text }) => give("answer", { text }),
        messageBox("Your answer"),
        submitButton("Answer"),
      );
  }
}

/** The second half of a double click would answer the card that has moved up in the meantime.
 * @param {() => unknown} answer */
function once(answer) {
  return (/** @type {Event} */ event) => (event instanceof UIEvent && event.detail > 1) || answer();
}

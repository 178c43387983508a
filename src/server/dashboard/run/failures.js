// A run's Failures tab: its failed tasks gathered by cause, with one button to retry each cause.

import { h, oncePerFrame, show } from "../common/dom.js";
import { count, number } from "../common/format.js";
import { link, taskLink } from "../common/router.js";
import { button, empty, moreButton, output, section } from "../common/widgets.js";
import { goOn } from "./going-on.js";

/** @import { App } from "../shell/shell.js" */
/** @import { RunState } from "./state.js" */

const TASKS_AT_FIRST = 12;
const TASKS_AT_ONCE = 300;

/** @param {App} app @param {RunState} state @param {AbortSignal} signal */
export function failuresView(app, state, signal) {
  const element = h("div", { class: "pane stack results", tabindex: 0 });
  /** How many tasks of a cause the reader has asked for, by its first task.
   * @type {Map<string, number>} */
  const asked = new Map();

  /** @param {Api.FailureCause} cause */
  const card = ({ kind, message, excerpt, failing_tests, tasks }) => {
    const [first] = tasks;
    const limit = asked.get(first) ?? TASKS_AT_FIRST;
    const showMore = () => {
      asked.set(first, limit + TASKS_AT_ONCE);
      redraw();
    };
    const retry = () => goOn(app.connection, state.id, "retry", { like: first });
    const heading = count(tasks.length, "task");
    const taskItem = (/** @type {string} */ id) => {
      const attributes = { class: "link words", href: taskLink(state.id, id, "checks"), title: id };
      return h("li", {}, h("a", attributes, state.tasks.get(id)?.label ?? id));
    };
    return h(
      "article",
      { class: "cause card stack", "data-key": first, "aria-label": `${heading} failed` },
      h(
        "header",
        "row wrap",
        h("h2", {}, heading),
        h("span", "tag", kind.replace("_", " ")),
        app.canSteer &&
          button(tasks.length > 1 ? `Retry these ${number(tasks.length)}` : "Retry it", retry, {
            class: "button push",
          }),
      ),
      h("p", "words", tasks.length > 1 && h("span", "muted", "For example: "), message),
      excerpt && output(excerpt),
      failing_tests.length > 0 &&
        section(
          "Failing tests",
          h(
            "ul",
            "names",
            failing_tests.map((test) => h("li", "mono words", test)),
          ),
        ),
      section("Tasks", h("ul", "names", tasks.slice(0, limit).map(taskItem))),
      moreButton(tasks.length - limit, "the others", showMore),
    );
  };
  const redraw = oncePerFrame(signal, () => {
    const causes = state.run?.failures ?? [];
    const gathered = causes.reduce((sum, cause) => sum + cause.tasks.length, 0);
    const others = (state.counts().get("failed") ?? 0) - gathered;
    const list = link(["runs", state.id, "list"], { status: "failed" });
    show(
      element,
      !causes.length &&
        empty("done", "No task has failed", "Those that do are gathered here by cause."),
      causes.map(card),
      others > 0 &&
        h("a", { class: "link", href: list }, `${number(others)} more have other causes`),
    );
  });
  state.updates.watch(signal, redraw);
  return element;
}

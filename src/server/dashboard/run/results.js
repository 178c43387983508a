// A run's Results tab: its branch, its artifacts and its summary.

import { toApiError } from "../common/connection.js";
import { h, show } from "../common/dom.js";
import { count } from "../common/format.js";
import { icon } from "../common/icons.js";
import { loadLiveInto } from "../common/live-updates.js";
import { copy, openDialog } from "../common/overlays.js";
import { button, errorMessage, iconButton, loading, moreButton } from "../common/widgets.js";
import { markdown } from "./markdown.js";

/** @import { Connection } from "../common/connection.js" */
/** @import { RunState } from "./state.js" */
/** @import { App } from "../shell/shell.js" */

const ITEMS_AT_ONCE = 60;

/** @param {App} app @param {RunState} state @param {AbortSignal} signal */
export function resultsView({ connection }, { id: run }, signal) {
  const element = h("div", { class: "pane stack results", tabindex: 0 });
  let limit = ITEMS_AT_ONCE;
  const draw = (/** @type {Api.Answers["results"]} */ results) => {
    const { branch, task_branches, summary, artifacts } = results;
    const showMore = () => {
      limit += 4 * ITEMS_AT_ONCE;
      draw(results);
    };
    const files = artifacts.slice(0, limit).map(({ task, path }) =>
      button(
        [icon("file"), h("span", "mono clip", path)],
        () => openArtifact(connection, run, path),
        {
          title: `From ${task}`,
        },
      ),
    );
    show(
      element,
      h("h2", {}, task_branches.length > 1 ? "Branches" : "Branch"),
      branch && branchCard(branch),
      task_branches.slice(0, limit).map((it) => branchCard(it.branch, it.task)),
      moreButton(task_branches.length - limit, "more branches", showMore),
      !branch &&
        !task_branches.length &&
        h(
          "p",
          "muted",
          "There is none: the run works in a shared folder, or no task has landed on its own.",
        ),
      h("h2", {}, "Artifacts"),
      files.length
        ? h(
            "div",
            "row wrap",
            files,
            moreButton(artifacts.length - limit, "more artifacts", showMore),
          )
        : h(
            "p",
            "muted",
            "The files that tasks name as ",
            h("code", {}, "outputs"),
            " appear here when they land.",
          ),
      h(
        "div",
        "row",
        h("h2", "grow", "Summary"),
        button("Copy as Markdown", () => copy(summary)),
      ),
      h("article", { class: "prose card", "aria-label": "Summary" }, markdown(summary)),
    );
  };
  return loadLiveInto(element, connection, signal, () => connection.get("results", { run }), draw);
}

/** @param {string} branch @param {string} [task] */
function branchCard(branch, task) {
  return h(
    "div",
    { class: "branch card row", "data-key": branch },
    icon("branch"),
    h("div", "grow", h("b", "mono words", branch), task && h("p", "muted words", task)),
    iconButton("copy", "Copy the branch's name", () => copy(branch)),
  );
}

/** @param {Connection} connection @param {string} run @param {string} path */
async function openArtifact(connection, run, path) {
  const body = h("div", "stack", loading());
  openDialog(path, body).classList.add("wide");
  try {
    const { text, bytes, is_cut } = await connection.get("artifact", { run, path });
    const caveat =
      text === null ? ", not text. It is on the branch." : is_cut && ". This is its start.";
    show(
      body,
      h("small", {}, count(bytes, "byte"), caveat),
      text && h("pre", { class: "block", tabindex: 0 }, text),
    );
  } catch (error) {
    show(body, errorMessage(toApiError(error)));
  }
}

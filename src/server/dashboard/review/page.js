// The page for judging one task's work: its diff, beside its receipt, its checks and its changed tests.

import { h, show } from "../common/dom.js";
import { count } from "../common/format.js";
import { loadLive } from "../common/live-updates.js";
import { linkWith, route, taskLink } from "../common/router.js";
import { badge, button, errorMessage, loading, section, tabs } from "../common/widgets.js";
import { PatchView } from "../run/diff/patch-view.js";
import { checkRuns, receipt } from "../run/task/details.js";
import { Comments } from "./comments.js";
import { verdictButtons } from "./verdict.js";

/** @import { App } from "../shell/shell.js" */

const [SINCE, ALL] = ["since your review", "all changes"];

/** @param {App} app @param {string} run @param {string} task @param {AbortSignal} signal */
export function reviewPage(app, run, task, signal) {
  const { connection } = app;
  const head = h("header", "page-header wrap");
  const round = h("div", "stack tight trouble");
  const evidence = h("section", { class: "review-evidence stack", "aria-label": "Evidence" });
  const patch = new PatchView("A task's work is saved when its turn ends.");
  /** @type {{detail: Api.TaskDetail, latest: Api.RunDiff, whole: Api.RunDiff} | undefined} */
  let loaded;

  const draw = () => {
    const need = app.needs.value?.find(
      (it) => it.run === run && it.task === task && it.kind === "review",
    );
    const comments = need?.can_hear && app.canSteer ? new Comments(need, draw) : undefined;
    const leave = () => location.assign(taskLink(run, task));
    show(
      head,
      title(run, task, loaded?.detail, need, comments),
      need &&
        loaded &&
        app.canSteer &&
        h("div", "row wrap", verdictButtons(connection, need, leave)),
    );
    if (!loaded) return;
    const { detail, latest, whole } = loaded;
    const chosen = route.value.query.get("show") === "all" ? ALL : SINCE;
    const linkTo = (/** @type {string} */ name) => linkWith({ show: name === ALL ? "all" : null });
    show(
      round,
      latest.since_request !== null && [
        h(
          "p",
          { class: "block scrolls", tabindex: 0 },
          h("b", {}, "You asked: "),
          latest.since_request,
        ),
        tabs("Rounds of the review", [SINCE, ALL], chosen, linkTo),
      ],
    );
    patch.show(chosen === ALL ? whole : latest, comments);
    show(
      evidence,
      h("h2", {}, "Evidence"),
      changedTests(whole.test_files, patch),
      checkRuns(detail),
      receipt(detail),
    );
  };
  const load = async () => {
    const [detail, latest] = await Promise.all([
      connection.get("task", { run, task }),
      connection.get("diff", { run, task, since_review: true }),
    ]);
    const isWhole = latest.since_request === null;
    return {
      detail,
      latest,
      whole: isWhole ? latest : await connection.get("diff", { run, task }),
    };
  };
  show(patch.element, loading());
  loadLive(
    connection,
    signal,
    load,
    (answer) => {
      loaded = answer;
      draw();
    },
    // A run in a shared folder has no diff, and its work is then judged from the run's page.
    (apiError) => patch.showInstead(errorMessage(apiError)),
  );
  app.needs.watch(signal, draw);
  route.watch(signal, draw);
  const changes = h("section", { class: "stack", "aria-label": "Changes" }, round, patch.element);
  return h("div", "page review", head, h("div", "review-columns", changes, evidence));
}

/**
 * @param {string} run
 * @param {string} task
 * @param {Api.TaskDetail | undefined} detail
 * @param {Api.AttentionItem | undefined} need
 * @param {Comments | undefined} comments
 */
function title(run, task, detail, need, comments) {
  const written = comments?.all.length;
  const hint = written
    ? `${count(written, "comment")}, not sent yet`
    : "Press a line's number to comment.";
  return h(
    "div",
    "review-title",
    h("h1", "words", task),
    h(
      "p",
      "row wrap",
      need ? badge("waiting", "Needs your review") : detail && badge(detail.status),
      h("a", { class: "link words", href: taskLink(run, task) }, `Open it in ${run}`),
      comments && h("span", "muted", hint),
    ),
  );
}

/** @param {string[]} paths @param {PatchView} patch */
function changedTests(paths, patch) {
  const jump = (/** @type {string} */ path) =>
    h(
      "li",
      {},
      patch.has(path)
        ? button(path, () => patch.reveal(path), { class: "link mono words" })
        : h("span", "mono words", path),
    );
  const none = h("p", "muted", "No test file has changed.");
  return section("Changed tests", paths.length ? h("ul", "stack tight", paths.map(jump)) : none);
}

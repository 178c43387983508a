// Moving a run onto a newer base: the dialog that starts it, and the notice that follows it.

import { h } from "../common/dom.js";
import { capitalized, count, number } from "../common/format.js";
import { loadLive } from "../common/live-updates.js";
import { confirmAndPerform, openFormDialog, perform, toastResult } from "../common/overlays.js";
import { button, field } from "../common/widgets.js";

/** @import { Connection } from "../common/connection.js" */
/** @import { App } from "../shell/shell.js" */

/** @param {Connection} connection @param {string} run */
export function openRebaseDialog(connection, run) {
  const effect = `Each commit is checked on the new base. One that conflicts or fails goes back to
    its author, which costs a turn. The branch moves only if all goes well.`;
  const onto = h("input", { name: "onto", placeholder: "Optional", autocomplete: "off" });
  const hint = "By default, the tip of the branch that the run started from.";
  const body = [h("p", {}, effect), field("New base", onto, hint)];
  openFormDialog(`Rebase ${run}`, "Rebase", body, async (values) => {
    const params = { run, onto: values.onto.trim() || undefined };
    toastResult(await connection.mutate("run_rebase", params));
  });
}

/** Waits until a run that is being rebased has stopped, and gives whether its branch has moved.
 * @param {Connection} connection @param {string} run @returns {Promise<boolean>} */
export function awaitRebase(connection, run) {
  const life = new AbortController();
  const ending = new Promise((resolve, reject) => {
    const note = (/** @type {Api.StatusReport} */ { status, rebase }) =>
      status !== "running" && resolve(!rebase);
    loadLive(connection, life.signal, () => connection.get("status", { run }), note, reject);
  });
  return ending.finally(() => life.abort());
}

/** @param {App} app @param {Api.LiveStatus} run @param {string | null} movedBase */
export function rebaseNotice({ connection, canSteer }, { id: run, status, rebase }, movedBase) {
  /** @param {Api.TaskState} state @param {string} words @param {HTMLElement[]} buttons */
  const notice = (state, words, ...buttons) =>
    h(
      "div",
      { class: "notice row wrap", "data-state": state, "data-key": "rebase" },
      h("span", "grow words", words),
      canSteer && buttons,
    );
  if (!rebase) {
    const isNews = movedBase && status !== "running";
    return isNews && notice("pending", `${movedBase} has new commits. Rebase moves the run there.`);
  }
  const onto = rebase.onto.slice(0, 8);
  if (status === "running") {
    const progress = `${number(rebase.replayed)} of ${count(rebase.commits, "commit")}`;
    return notice("running", `Rebasing onto ${onto}: ${progress}`);
  }
  const effect = "The run goes back to how it was before. No branch has moved.";
  const words = { title: `Give up the rebase of ${run}?`, effect, verb: "Give it up" };
  const why = rebase.failure ? ` ${capitalized(rebase.failure.message)}` : "";
  return notice(
    "waiting",
    `The rebase onto ${onto} has not finished, so no branch has moved.${why}`,
    button("Continue the rebase", () => perform(connection, "run_rebase", { run })),
    button("Give up", () =>
      confirmAndPerform(connection, words, "run_rebase", { run, abort: true }),
    ),
  );
}

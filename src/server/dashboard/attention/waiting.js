// What waits for a person. The "Needs you" page lists it, and the tab's title and the sidebar count it.

/** @import { App } from "../shell/shell.js" */

/** A run that a budget, a login or a broken check has stopped asks no question, and still waits.
 * @param {App} app */
export function pausedRuns({ needs, runs }) {
  const asking = new Set(needs.value?.map(({ run }) => run));
  return runs.value?.filter((run) => run.status === "paused" && !asking.has(run.id)) ?? [];
}

/** @param {App} app */
export function waitingCount(app) {
  return app.needs.value ? app.needs.value.length + pausedRuns(app).length : 0;
}

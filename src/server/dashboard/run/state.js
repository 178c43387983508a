// The current state of one run, put together from the server's whole and partial updates.

import { Observable } from "../common/observable.js";

/** @import { Connection, ApiError } from "../common/connection.js" */

export class RunState {
  /** The run's status. Every field except `tasks` is kept up to date.
   * @type {Api.LiveStatus | undefined} */
  run;
  /** @type {ApiError | undefined} */
  apiError;
  /** In the plan's order.
   * @type {Map<string, Api.TaskStatus>} */
  tasks = new Map();
  /** Goes up when the tasks or their needs change, and so the graph must be laid out again. */
  shape = 0;
  updates = new Observable(0);
  #countedUntil = 0;

  /** @param {Connection} connection @param {string} id @param {AbortSignal} signal */
  constructor(connection, id, signal) {
    this.id = id;
    const fail = (/** @type {ApiError} */ apiError) => {
      this.apiError = apiError;
      this.updates.set(this.updates.value + 1);
    };
    connection.subscribe(signal, "status", { run: id }, (run) => this.#absorb(run), fail);
  }

  /** Also finds a task that an earlier round of a recurring run has left.
   * @param {string} id */
  find(id) {
    return this.tasks.get(id) ?? this.run?.earlier_tasks.find((task) => task.id === id);
  }

  /** The clock of a running run or task goes on between updates.
   * @param {Api.LiveStatus | Api.TaskStatus} subject */
  secondsOf({ status, seconds }) {
    if (status !== "running") return seconds;
    return Math.floor(seconds + (performance.now() - this.#countedUntil) / 1000);
  }

  /** What a task is doing, waits for, or failed at.
   * @param {Api.TaskStatus} task */
  activityOf({ id, status, waiting_for, error, merge_queue }) {
    if (waiting_for) return `waits for ${waiting_for}`;
    if (merge_queue) return merge_queue === "landing" ? "landing" : "in the merge queue";
    if (status !== "running") return error?.split("\n")[0] ?? "";
    const activities = this.run?.activities ?? {};
    return Object.hasOwn(activities, id) ? activities[id] : "";
  }

  isCheckingBranch() {
    const isLanding = [...this.tasks.values()].some((task) => task.merge_queue === "landing");
    return isLanding || Boolean(this.run?.is_in_final_check);
  }

  counts() {
    /** @type {Map<Api.TaskState, number>} */
    const counts = new Map();
    for (const { status } of this.tasks.values()) counts.set(status, (counts.get(status) ?? 0) + 1);
    return counts;
  }

  /** @param {Api.LiveStatus} run */
  #absorb(run) {
    const before = this.tasks;
    const isReshaped = (/** @type {Api.TaskStatus} */ task) =>
      before.get(task.id)?.needs.join("\n") !== task.needs.join("\n");
    if (run.tasks.some(isReshaped) || (run.is_whole && run.tasks.length !== before.size))
      this.shape++;
    // A final check that has failed is a node of the graph.
    if (!run.final_check?.failure !== !this.run?.final_check?.failure) this.shape++;
    if (run.is_whole) this.tasks = new Map();
    for (const task of run.tasks) this.tasks.set(task.id, task);
    this.run = run;
    this.apiError = undefined;
    this.#countedUntil = performance.now() - run.age * 1000;
    this.updates.set(this.updates.value + 1);
  }
}

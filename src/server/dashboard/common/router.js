// Routing. The address after `#` describes the whole screen, so any view can be shared as a link.

import { Observable } from "./observable.js";

/** @typedef {{path: string[], query: URLSearchParams}} Route */

/** @returns {Route} */
function read() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const route = new Observable(read());

export function readRoute() {
  route.set(read());
}

/** @param {string[]} path @param {Record<string, string | null | undefined>} query */
export function link(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${path.map(encodeURIComponent).join("/")}${search}`;
}

/** The present address, with some of its query replaced.
 * @param {Record<string, string | null>} changes */
export function linkWith(changes) {
  const { path, query } = route.value;
  return link(path, { ...Object.fromEntries(query), ...changes });
}

/** Changes the query with no new entry in the history, as while a filter is typed.
 * @param {Record<string, string | null>} changes */
export function replaceQuery(changes) {
  history.replaceState(null, "", linkWith(changes));
  readRoute();
}

/** Within a run, the tab, the filter and the task's pane stay as they are.
 * @param {string} run @param {string} task @param {string} [pane] */
export function taskLink(run, task, pane) {
  const { path, query } = route.value;
  return path[0] === "runs" && path[1] === run
    ? linkWith({ task, pane: pane ?? query.get("pane") })
    : link(["runs", run], { task, pane });
}

export function closeTaskLink() {
  return linkWith({ task: null, pane: null });
}

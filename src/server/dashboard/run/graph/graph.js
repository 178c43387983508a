// The run's tasks as a live graph. Only those in view, and large enough to read, are elements.

import { h, oncePerFrame, onResize, show } from "../../common/dom.js";
import { duration } from "../../common/format.js";
import { link, route, taskLink } from "../../common/router.js";
import { theme } from "../../common/theme.js";
import { iconButton, mark, taskName } from "../../common/widgets.js";
import { Camera } from "./camera.js";
import { computeLayout, middleOf, overlaps } from "./layout.js";
import { Painter } from "./painter.js";

/** @import { Placed } from "./layout.js" */
/** @import { RunState } from "../state.js" */
/** @import { App } from "../../shell/shell.js" */

const LEGIBLE_ZOOM = 0.6;
const COMFORTABLE_ZOOM = 0.75;
/** A larger graph opens as an overview. A smaller one opens legible, even if it must be panned. */
const MAX_TASKS_TO_OPEN_LEGIBLE = 80;
const ZOOM_STEP = 1.4;
/** The node of a final check that has failed. No task's id has a space outside brackets. */
const FINAL_CHECK = "Final check";

const DIRECTIONS = new Map([
  ["ArrowLeft", [-1, 0]],
  ["ArrowRight", [1, 0]],
  ["ArrowUp", [0, -1]],
  ["ArrowDown", [0, 1]],
]);

/** @param {App} _app @param {RunState} state @param {AbortSignal} signal */
export function graphView(_app, state, signal) {
  return new Graph(state, signal).element;
}

class Graph {
  #state;
  #camera;
  #painter = new Painter();
  #layout = computeLayout([]);
  #shape = -1;
  /** @type {Map<string, Placed>} */
  #places = new Map();
  /** The task that the Tab key stops at, and that the arrows move from. */
  #cursor = "";
  /** @type {Map<string, {element: HTMLElement, look: string}>} */
  #shown = new Map();
  #nodes = h("div", "graph-nodes");

  /** @param {RunState} state @param {AbortSignal} signal */
  constructor(state, signal) {
    const redraw = oncePerFrame(signal, () => this.#draw());
    const camera = new Camera(redraw);
    this.#state = state;
    this.#camera = camera;
    const surface = h(
      "div",
      { class: "graph-surface", role: "group", "aria-label": "Graph of the tasks", tabindex: -1 },
      this.#painter.canvas,
      this.#nodes,
    );
    const controls = h(
      "div",
      "zoom card",
      iconButton("plus", "Zoom in", () => camera.scale(ZOOM_STEP)),
      iconButton("minus", "Zoom out", () => camera.scale(1 / ZOOM_STEP)),
      iconButton("fit", "Show the whole graph", () => this.#showAll()),
    );
    this.element = h("div", "graph", surface, controls);

    camera.listen(surface);
    surface.onclick = (event) => this.#clickOverview(event);
    this.element.onkeydown = (event) => this.#press(event);
    this.#nodes.addEventListener("focusin", ({ target }) => {
      if (!(target instanceof HTMLElement)) return;
      this.#cursor = target.dataset.task ?? "";
      if (target.matches(":focus-visible")) this.#approach(this.#cursor);
    });
    onResize(signal, surface, () => {
      if (!surface.clientWidth) return;
      camera.viewport = { width: surface.clientWidth, height: surface.clientHeight };
      this.#frame();
      this.#draw();
    });
    state.updates.watch(signal, redraw);
    route.watch(signal, () => {
      this.#cursor = chosenTask() || this.#cursor;
      if (camera.viewport.width) this.#approach(chosenTask());
      redraw();
    });
    theme.watch(signal, () => {
      this.#painter.forgetColours();
      redraw();
    });
  }

  #showAll() {
    this.#camera.isMoved = true;
    this.#camera.fit();
  }

  #frame() {
    const isSmall = this.#places.size <= MAX_TASKS_TO_OPEN_LEGIBLE;
    const first = this.#layout.nodes[0];
    if (!this.#camera.isMoved) {
      this.#camera.fit(isSmall && this.#camera.fittingZoom < LEGIBLE_ZOOM ? COMFORTABLE_ZOOM : 0);
      if (first) this.#camera.reveal(first);
    }
    this.#approach(chosenTask());
  }

  /** Brings a task into view, large enough to read.
   * @param {string} id */
  #approach(id) {
    const camera = this.#camera;
    const place = this.#places.get(id);
    if (!place) return;
    if (camera.zoom < LEGIBLE_ZOOM) {
      const [x, y] = [camera.x + middleOf(place) * camera.zoom, camera.y + place.y * camera.zoom];
      camera.scale(COMFORTABLE_ZOOM / camera.zoom, x, y);
    }
    camera.reveal(place);
  }

  #draw() {
    const [state, camera] = [this.#state, this.#camera];
    if (!camera.viewport.width) return;
    if (this.#shape !== state.shape) {
      this.#shape = state.shape;
      camera.graph = this.#layout = computeLayout(verticesOf(state));
      this.#places = new Map(this.#layout.nodes.map((node) => [node.id, node]));
      this.#frame();
    }
    const { view, x, y, zoom } = camera;
    const inView = this.#layout.nodes.filter((node) => overlaps(node, view));
    this.#painter.paintBackdrop(camera, this.#layout, this.#places.get(chosenTask())?.unit);
    if (zoom < LEGIBLE_ZOOM) this.#painter.paintTasks(inView, (id) => statusOf(state, id));

    const cursor = this.#places.get(this.#cursor) ?? this.#layout.nodes[0];
    const wanted = new Set(zoom < LEGIBLE_ZOOM ? [] : inView);
    if (cursor) wanted.add(cursor);
    this.#showNodes(wanted, cursor);
    this.#nodes.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${zoom})`;
    this.#nodes.classList.toggle("is-overview", zoom < LEGIBLE_ZOOM);
  }

  /** Touches only the elements that have changed, since it runs for each frame of a drag.
   * @param {Set<Placed>} wanted @param {Placed} cursor */
  #showNodes(wanted, cursor) {
    const stale = new Map(this.#shown);
    for (const place of wanted) {
      const { id, x, y, width, height } = place;
      const [task, status] = [this.#state.tasks.get(id), statusOf(this.#state, id)];
      stale.delete(id);
      const caption = task
        ? this.#state.activityOf(task) || captionOf(task)
        : (this.#state.run?.final_check?.failure?.message ?? "");
      const look = [status, task?.label, caption, x, y, place === cursor, location.hash].join();
      const known = this.#shown.get(id);
      if (known?.look === look) continue;
      const element =
        known?.element ??
        this.#nodes.appendChild(h("a", { class: "node", "data-task": id, draggable: "false" }));
      element.setAttribute("href", this.#linkTo(id));
      element.style.cssText = `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
      element.dataset.state = status;
      element.ariaCurrent = String(id === chosenTask());
      element.tabIndex = place === cursor ? 0 : -1;
      element.title = `${id}\n${caption}`;
      show(
        element,
        mark(status),
        taskName(task ?? { id, group: null }),
        h("small", "clip", caption),
      );
      this.#shown.set(id, { element, look });
    }
    for (const [id, { element }] of stale) {
      element.remove();
      this.#shown.delete(id);
    }
  }

  /** @param {string} id */
  #linkTo(id) {
    const run = this.#state.id;
    return id === FINAL_CHECK ? link(["runs", run, "log"]) : taskLink(run, id);
  }

  /** @param {MouseEvent} event */
  #clickOverview(event) {
    const { view, zoom } = this.#camera;
    if (zoom >= LEGIBLE_ZOOM || !event.detail) return;
    const { left, top } = this.element.getBoundingClientRect();
    const [x, y] = [view.x + (event.x - left) / zoom, view.y + (event.y - top) / zoom];
    const hit = this.#layout.nodes.find((node) => overlaps(node, { x, y, width: 1, height: 1 }));
    if (hit) location.hash = this.#linkTo(hit.id);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const direction = DIRECTIONS.get(event.key);
    if (direction) this.#step(direction);
    else if (event.key === "+" || event.key === "=") this.#camera.scale(ZOOM_STEP);
    else if (event.key === "-") this.#camera.scale(1 / ZOOM_STEP);
    else if (event.key === "0") this.#showAll();
    else return;
    event.preventDefault();
  }

  /** Moves to the nearest task in that direction.
   * @param {number[]} direction */
  #step([right, down]) {
    const from = this.#places.get(this.#cursor) ?? this.#layout.nodes[0];
    if (!from) return;
    let [best, least] = [from, Infinity];
    for (const node of this.#layout.nodes) {
      const [across, along] = [node.x - from.x, node.y - from.y];
      // Rows are far closer than columns, so the row counts for more.
      const distance = Math.abs(across) + 20 * Math.abs(along);
      if (across * right + along * down > 1 && distance < least) [best, least] = [node, distance];
    }
    this.#cursor = best.id;
    this.#approach(best.id);
    this.#draw();
    this.#shown.get(best.id)?.element.focus({ preventScroll: true });
  }
}

/** @param {RunState} state */
function verticesOf({ tasks, run }) {
  const all = [...tasks.values()];
  if (!run?.final_check?.failure) return all;
  const needed = new Set(all.flatMap((task) => task.needs));
  return [...all, { id: FINAL_CHECK, needs: [...tasks.keys()].filter((id) => !needed.has(id)) }];
}

/** @param {RunState} state @param {string} id @returns {Api.TaskState} */
function statusOf({ tasks }, id) {
  return tasks.get(id)?.status ?? "failed";
}

function chosenTask() {
  return route.value.query.get("task") ?? "";
}

/** @param {Api.TaskStatus} task */
function captionOf({ status, agent, seconds, unchecked, attempts }) {
  if (status !== "done") return [status, status === "running" && agent].filter(Boolean).join(" · ");
  const caveat = unchecked ? "unchecked" : attempts > 1 && `${attempts} attempts`;
  return [agent, duration(seconds), caveat].filter(Boolean).join(" · ");
}

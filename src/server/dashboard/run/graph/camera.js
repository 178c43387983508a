// Which part of the graph is in view, and the gestures that change it.

/** @import { Box } from "./layout.js" */

const MARGIN = 28;
const MAX_ZOOM = 1.6;
const DRAG_THRESHOLD = 5;

export class Camera {
  /** Where the graph's corner is, in pixels of the viewport. */
  x = 0;
  y = 0;
  zoom = 1;
  viewport = { width: 0, height: 0 };
  graph = { width: 0, height: 0 };
  /** Until the person moves it, the camera follows the size of the graph and of the window. */
  isMoved = false;
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  /** The part of the graph that can be seen.
   * @returns {Box} */
  get view() {
    const { x, y, zoom, viewport } = this;
    return {
      x: -x / zoom,
      y: -y / zoom,
      width: viewport.width / zoom,
      height: viewport.height / zoom,
    };
  }

  get fittingZoom() {
    const { viewport, graph } = this;
    const room = (/** @type {"width" | "height"} */ side) =>
      Math.max(viewport[side] - 2 * MARGIN, 1) / Math.max(graph[side], 1);
    return Math.min(1, room("width"), room("height"));
  }

  /** Centres the graph, and shows its top if it is too tall at `minZoom`. */
  fit(minZoom = 0) {
    this.zoom = Math.max(this.fittingZoom, minZoom);
    this.x = (this.viewport.width - this.graph.width * this.zoom) / 2;
    this.y = Math.max(MARGIN, (this.viewport.height - this.graph.height * this.zoom) / 2);
    this.#changed();
  }

  /** @param {number} right @param {number} down */
  pan(right, down) {
    const { viewport, graph, zoom } = this;
    /** Some of the graph always stays in view.
     * @param {number} at @param {"width" | "height"} side */
    const bounded = (at, side) =>
      Math.min(viewport[side] - 3 * MARGIN, Math.max(3 * MARGIN - graph[side] * zoom, at));
    this.x = bounded(this.x + right, "width");
    this.y = bounded(this.y + down, "height");
    this.isMoved = true;
    this.#changed();
  }

  /** The point at `x`, `y` of the viewport stays where it is.
   * @param {number} factor */
  scale(factor, x = this.viewport.width / 2, y = this.viewport.height / 2) {
    const zoom = Math.min(MAX_ZOOM, Math.max(Math.min(this.fittingZoom, 0.3), this.zoom * factor));
    const growth = zoom / this.zoom - 1;
    this.zoom = zoom;
    this.pan((this.x - x) * growth, (this.y - y) * growth);
  }

  /** Moves no further than it must to show `box`.
   * @param {Box} box */
  reveal(box) {
    /** @param {"x" | "y"} axis @param {"width" | "height"} side */
    const shift = (axis, side) => {
      const start = this[axis] + box[axis] * this.zoom;
      const beyond = start + box[side] * this.zoom - (this.viewport[side] - MARGIN);
      return Math.max(MARGIN - start, Math.min(0, -beyond));
    };
    this.x += shift("x", "width");
    this.y += shift("y", "height");
    this.#changed();
  }

  /** Drag or scroll to pan; pinch, or scroll with Ctrl, to zoom.
   * @param {HTMLElement} surface */
  listen(surface) {
    /** @type {Map<number, PointerEvent>} */
    const pointers = new Map();
    let travel = 0;
    /** @param {number} factor @param {number} x @param {number} y */
    const scaleAt = (factor, x, y) => {
      const { left, top } = surface.getBoundingClientRect();
      this.scale(factor, x - left, y - top);
    };
    surface.onpointerdown = (event) => {
      if (event.button !== 0) return;
      if (event.isPrimary) pointers.clear();
      pointers.set(event.pointerId, event);
      travel = 0;
    };
    surface.onpointermove = (event) => {
      const before = pointers.get(event.pointerId);
      if (!before || !event.buttons) return;
      pointers.set(event.pointerId, event);
      const [right, down] = [event.x - before.x, event.y - before.y];
      travel += Math.hypot(right, down);
      if (travel < DRAG_THRESHOLD) return;
      surface.setPointerCapture(event.pointerId);
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      if (!other) return this.pan(right, down);
      const [then, now] = [before, event].map(
        (it) => Math.hypot(it.x - other.x, it.y - other.y) || 1,
      );
      scaleAt(now / then, other.x, other.y);
    };
    surface.onpointerup = surface.onpointercancel = (event) => pointers.delete(event.pointerId);
    const swallowDrag = (/** @type {MouseEvent} */ event) => {
      // A click by the keyboard has no `detail`.
      if (travel < DRAG_THRESHOLD || !event.detail) return;
      event.preventDefault();
      event.stopImmediatePropagation();
    };
    surface.addEventListener("click", swallowDrag, { capture: true });
    const onWheel = (/** @type {WheelEvent} */ event) => {
      event.preventDefault();
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
      if (!event.ctrlKey && !event.metaKey)
        return this.pan(-event.deltaX * unit, -event.deltaY * unit);
      scaleAt(2 ** (-Math.max(-40, Math.min(40, event.deltaY * unit)) / 100), event.x, event.y);
    };
    surface.addEventListener("wheel", onWheel, { passive: false });
  }
}

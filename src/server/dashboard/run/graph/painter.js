// Paints what need not be elements: edges, frames, and tasks that are too small to read.

import { h } from "../../common/dom.js";
import { count } from "../../common/format.js";
import { GAP, middleOf, overlaps } from "./layout.js";

/** @import { Camera } from "./camera.js" */
/** @import { Box, Edge, Layout, Placed, Unit } from "./layout.js" */

/** More edges than this in view are a grey smear, and slow. Then only the chosen task's are drawn. */
const MAX_EDGES = 600;

export class Painter {
  canvas = h("canvas", { "aria-hidden": "true" });
  #pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  /** @type {Map<string, string>} */
  #colours = new Map();

  forgetColours() {
    this.#colours.clear();
  }

  /** @param {Camera} camera @param {Layout} layout @param {Unit | undefined} chosen */
  paintBackdrop(camera, layout, chosen) {
    const { canvas } = this;
    const { view, zoom, viewport } = camera;
    const pen = this.#pen;
    const ratio = devicePixelRatio;
    const [width, height] = [viewport.width, viewport.height].map((side) =>
      Math.round(side * ratio),
    );
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    pen.resetTransform();
    pen.clearRect(0, 0, width, height);
    pen.setTransform(zoom * ratio, 0, 0, zoom * ratio, camera.x * ratio, camera.y * ratio);

    const edges = layout.edges.filter((edge) => isInView(edge, view));
    const own = edges.filter(({ from, to }) => from === chosen || to === chosen);
    // A line of one device pixel is far cheaper to paint than a wider one.
    pen.lineWidth = (edges.length > 60 ? 1 / ratio : 1.5) / zoom;
    if (edges.length <= MAX_EDGES) this.#paintEdges(edges, "edge");
    this.#paintEdges(own.slice(0, MAX_EDGES), "accent");

    pen.font = `500 12px ${getComputedStyle(canvas).fontFamily}`;
    for (const frame of layout.frames.filter((frame) => overlaps(frame, view))) {
      pen.beginPath();
      pen.roundRect(frame.x, frame.y, frame.width, frame.height, 12);
      pen.strokeStyle = this.#colour("edge");
      pen.stroke();
      pen.fillStyle = this.#colour("muted");
      const label = [frame.tasks[0].group, count(frame.tasks.length, "task")].filter(Boolean);
      pen.fillText(label.join(" · "), frame.x + 14, frame.y + 22);
    }
  }

  /** @param {Placed[]} nodes @param {(id: string) => Api.TaskState} statusOf */
  paintTasks(nodes, statusOf) {
    let current = "";
    for (const { id, x, y, width, height } of nodes) {
      const status = statusOf(id);
      if (status !== current) this.#pen.fillStyle = this.#colour(`${status}-fill`);
      current = status;
      this.#pen.fillRect(x, y, width, height);
    }
  }

  /** @param {Edge[]} edges @param {string} colour */
  #paintEdges(edges, colour) {
    const pen = this.#pen;
    pen.strokeStyle = pen.fillStyle = this.#colour(colour);
    for (const { from, to, via } of edges) {
      let [x, y] = [middleOf(from), from.y + from.height];
      pen.beginPath();
      pen.moveTo(x, y);
      for (const stop of [...via, to]) {
        const [next, top] = [middleOf(stop), stop === to ? stop.y - 6 : stop.y];
        // It bends only in the gap between layers, clear of any taller neighbour.
        const bend = Math.max(y, stop.y - GAP.y);
        pen.lineTo(x, bend);
        pen.bezierCurveTo(x, (bend + top) / 2, next, (bend + top) / 2, next, top);
        [x, y] = [next, top];
      }
      pen.stroke();
      pen.beginPath();
      pen.moveTo(x - 4, y);
      pen.lineTo(x + 4, y);
      pen.lineTo(x, y + 6);
      pen.fill();
    }
  }

  /** A variable of the style sheet, as the current theme resolves it.
   * @param {string} name */
  #colour(name) {
    const known = this.#colours.get(name);
    if (known) return known;
    this.canvas.style.color = `var(--${name})`;
    const { color } = getComputedStyle(this.canvas);
    this.#colours.set(name, color);
    return color;
  }
}

/** @param {Edge} edge @param {Box} view */
function isInView({ from, to, via }, view) {
  if (to.y < view.y || from.y > view.y + view.height) return false;
  const middles = [from, ...via, to].map(middleOf);
  return middles.some((x) => x > view.x) && middles.some((x) => x < view.x + view.width);
}

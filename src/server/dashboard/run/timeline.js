// A run's Timeline tab: which task held each seat, and when.

import { every, h, oncePerFrame, onResize, show } from "../common/dom.js";
import { count, duration } from "../common/format.js";
import { loadLive } from "../common/live-updates.js";
import { route, taskLink } from "../common/router.js";
import { empty, errorMessage, iconButton, loading, taskName } from "../common/widgets.js";

/** @import { RunState } from "./state.js" */
/** @import { App } from "../shell/shell.js" */
/** @typedef {{span: Api.SeatSpan, from: number, to: number}} Interval In seconds since the first began. */
/** @typedef {{interval: Interval, left: number, right: number, size: number, state: string}} Bar */

const LABEL_WIDTH = 72;
const END_MARGIN = 24;
/** Neighbours that are narrower than this share a bar, which bounds the number of elements. */
const MIN_BAR_WIDTH = 14;
const MAX_ZOOM = 4096;
const TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];

/** @param {App} app @param {RunState} state @param {AbortSignal} signal */
export function timelineView({ connection }, state, signal) {
  const sheet = h("div", "timeline-sheet", loading());
  const scroller = h(
    "div",
    { class: "timeline-scroller", tabindex: 0, role: "group", "aria-label": "Timeline" },
    sheet,
  );
  /** @type {{seats: Interval[][], origin: number, last: number} | undefined} */
  let intervals;
  let zoom = 1;

  const draw = () => {
    if (!intervals) return;
    const { seats, origin, last } = intervals;
    if (!seats.length) {
      return show(
        sheet,
        empty("waiting", "No task has started", "Each seat gets a row here once it has work."),
      );
    }
    const isLive = state.run?.status === "running" && connection.state.value === "live";
    const isHeld = isLive && seats.some((seat) => seat.at(-1)?.span.end === null);
    const end = Math.max(last, isHeld ? (Date.now() - origin) / 1000 : 0, 0.1);
    const width = (scroller.clientWidth - LABEL_WIDTH - END_MARGIN) * zoom;
    const scale = width / end;
    const window = [scroller.scrollLeft - 100, scroller.scrollLeft + scroller.clientWidth];
    const seatRow = (/** @type {Interval[]} */ seat, /** @type {number} */ index) => {
      const bars = barsOf(seat, end, scale, window, state).map((bar) =>
        barElement(bar, state, end),
      );
      return h("div", "lane", h("span", "lane-name", `Seat ${index + 1}`), h("div", "track", bars));
    };
    sheet.style.width = `${width + LABEL_WIDTH + END_MARGIN}px`;
    show(sheet, axis(end, scale, window), seats.map(seatRow));
  };
  const redraw = oncePerFrame(signal, draw);
  const setZoom = (/** @type {number} */ wanted) => {
    const [before, half] = [zoom, scroller.clientWidth / 2];
    const middle = scroller.scrollLeft + half;
    zoom = Math.min(MAX_ZOOM, Math.max(1, wanted));
    draw();
    scroller.scrollLeft = (middle * zoom) / before - half;
  };

  loadLive(
    connection,
    signal,
    () => connection.get("timeline", { run: state.id }),
    ({ spans }) => {
      intervals = intervalsOf(spans);
      redraw();
    },
    (apiError) => {
      intervals = undefined;
      show(sheet, errorMessage(apiError));
    },
  );
  scroller.onscroll = redraw;
  route.watch(signal, redraw);
  onResize(signal, scroller, redraw);
  every(signal, 1, redraw);
  const controls = h(
    "div",
    "zoom card",
    iconButton("plus", "Zoom in", () => setZoom(zoom * 2)),
    iconButton("minus", "Zoom out", () => setZoom(zoom / 2)),
    iconButton("fit", "Show the whole run", () => setZoom(1)),
  );
  return h("div", { class: "timeline", style: `--label:${LABEL_WIDTH}px` }, scroller, controls);
}

/** @param {Api.SeatSpan[]} spans */
function intervalsOf(spans) {
  const origin = spans.reduce((first, span) => Math.min(first, Date.parse(span.start)), Infinity);
  const since = (/** @type {string} */ iso) => (Date.parse(iso) - origin) / 1000;
  /** @type {Interval[][]} */
  const seats = [];
  let last = 0;
  for (const span of spans) {
    const interval = { span, from: since(span.start), to: span.end ? since(span.end) : Infinity };
    while (seats.length <= span.seat) seats.push([]);
    seats[span.seat].push(interval);
    last = Math.max(last, span.end ? interval.to : interval.from);
  }
  for (const seat of seats) seat.sort((one, other) => one.from - other.from);
  return { seats, origin, last };
}

/** @param {Interval[]} seat @param {number} end @param {number} scale Pixels a second.
 * @param {number[]} window @param {RunState} run */
function barsOf(seat, end, scale, [start, stop], run) {
  /** @type {Bar[]} */
  const bars = [];
  for (const interval of seat) {
    const [left, right] = [interval.from * scale, Math.min(interval.to, end) * scale];
    if (right < start || left > stop) continue;
    const state = run.tasks.get(interval.span.task)?.status ?? "done";
    const last = bars.at(-1);
    if (
      last?.state === state &&
      right - last.left < 2 * MIN_BAR_WIDTH &&
      right - left < MIN_BAR_WIDTH
    ) {
      Object.assign(last, { right, size: last.size + 1 });
    } else bars.push({ interval, left, right, size: 1, state });
  }
  return bars;
}

/** @param {Bar} bar @param {RunState} run @param {number} end */
function barElement({ interval: { span, from, to }, left, right, size, state }, run, end) {
  const task = run.tasks.get(span.task);
  const short = task?.label ?? span.task;
  const name = span.duty === "work" ? short : `${short} (${span.duty})`;
  const title =
    size > 1
      ? `${name} and ${count(size - 1, "other")}; zoom in to tell them apart`
      : [name, span.agent, duration(Math.min(to, end) - from), state].filter(Boolean).join(" · ");
  const attributes = {
    class: "bar",
    href: taskLink(run.id, span.task),
    title,
    "aria-label": title,
    "aria-current": String(span.task === route.value.query.get("task")),
    "data-key": `${span.start} ${span.task}`,
    "data-state": state,
    style: `left:${Math.round(left)}px;width:${Math.max(2, Math.round(right - left) - 1)}px`,
  };
  const label = task?.group ? taskName(task) : h("b", "clip", name);
  return h("a", attributes, right - left > 3 * MIN_BAR_WIDTH && label);
}

/** @param {number} end @param {number} scale @param {number[]} window */
function axis(end, scale, [start, stop]) {
  const least = 80 / scale;
  const step = TICKS.find((seconds) => seconds >= least) ?? Math.ceil(least / 3600) * 3600;
  const ticks = [];
  const lastTick = Math.min(end, stop / scale) / step;
  for (let tick = Math.max(0, Math.ceil(start / scale / step)); tick <= lastTick; tick++) {
    ticks.push(
      h("span", { style: `left:${Math.round(tick * step * scale)}px` }, duration(tick * step)),
    );
  }
  return h("div", { class: "axis", "aria-hidden": "true" }, ticks);
}

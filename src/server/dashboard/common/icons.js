// The icons, as SVG paths on a 16 by 16 grid.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0";

const PATHS = {
  pending: RING,
  running: "M14 8a6 6 0 1 1-6-6",
  waiting: `${RING}M8 4.8V8l2 1.4`,
  paused: `${RING}M6.5 6v4M9.5 6v4`,
  done: `${RING}M5.5 8.2l1.8 1.8 3.2-3.7`,
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  blocked: `${RING}M8 5v3.5M8 10.9v.1`,
  skipped: `${RING}M5.5 8h5`,
  cancelled: `${RING}M3.8 12.2l8.4-8.4`,
  dropped: `${RING}M8 5v6M5.5 8.5 8 11l2.5-2.5`,
  runs: "M6 2h4v3.5H6zM1.5 10.5h4V14h-4zM10.5 10.5h4V14h-4zM8 5.5V8M3.5 10.5V8h9v2.5",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.7h3l1-1.7H14",
  agents:
    "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5",
  team: "M2 3h12v8H7l-3 2.7V11H2z",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  close: "M4 4l8 8M12 4l-8 8",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  copy: "M5.5 5.5h8v8h-8zM3 10.5h-.5v-8h8V3",
  branch:
    "M4.5 2v8.5M6.2 12.2a1.7 1.7 0 1 1-3.4 0 1.7 1.7 0 0 1 3.4 0M13.2 4a1.7 1.7 0 1 1-3.4 0 1.7 1.7 0 0 1 3.4 0M11.5 5.7c0 3.3-7 1.5-7 4.5",
  file: "M3.5 1.8h5.5l3.5 3.5v8.9h-9zM9 1.8v3.5h3.5",
  theme: `${RING}M8 2v12M8 5.5l2.7-2.7M8 9l4.7-4.7M8 12.5l5.9-5.9`,
  bell: "M4 11V7a4 4 0 0 1 8 0v4l1.5 1.5h-11zM6.7 14.3h2.6",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
  keys: "M1.5 4h13v8h-13zM4.5 6.7h.1M8 6.7h.1M11.5 6.7h.1M5.5 9.5h5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  const path = document.createElementNS(SVG, "path");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}

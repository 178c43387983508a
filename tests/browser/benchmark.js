// How smooth the page is while a run of 2,000 tasks goes on. It prints a table, and judges nothing.

import { setTimeout as sleep } from "node:timers/promises";
import { launch, newPage } from "./browser.js";
import { Project } from "./project.js";

/** @import { Page } from "playwright-core" */

const TASKS = 2000;
const SECONDS = 5;
const LATTICE_WIDTH = 40;

/** The needs of each task, by its number.
 * @type {Record<string, (task: number) => number[]>} */
const SHAPES = {
  fan: (task) => (task ? [0] : []),
  lattice: (task) => [task - LATTICE_WIDTH, task - LATTICE_WIDTH - 1].filter((need) => need >= 0),
};

/** Each is a tab, the keys to press in the graph first, and what to scroll in every frame.
 * @type {[name: string, tab: string, keys: string, scrolled: string][]} */
const SCENES = [
  ["whole graph, panned", "graph", "0", ".graph-surface"],
  ["graph up close, panned", "graph", "++++++", ".graph-surface"],
  ["list, scrolled", "list", "", ".task-rows"],
  ["timeline", "timeline", "", ""],
];

/** Other work on the machine stretches frames, but hardly the time that the browser computes.
 * @param {Page} page @param {string} scrolled */
async function measure(page, scrolled) {
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  const busySeconds = async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    const { processInfo } = await system.send("SystemInfo.getProcessInfo");
    return [
      metrics.find(({ name }) => name === "TaskDuration")?.value ?? Number.NaN,
      processInfo.reduce((sum, { cpuTime }) => sum + cpuTime, 0),
    ];
  };
  const before = await busySeconds();
  const { count, cells } = await timeFrames(page, scrolled);
  const busy = (await busySeconds()).map((after, index) => after - before[index]);
  await session.detach();
  return [...busy.map((seconds) => ((1000 * seconds) / count).toFixed(1)), ...cells];
}

/** @param {Page} page @param {string} scrolled */
function timeFrames(page, scrolled) {
  return page.evaluate(
    async ({ selector, seconds }) => {
      const target = selector ? document.querySelector(selector) : null;
      let longTasks = 0;
      const observer = new PerformanceObserver((list) => {
        longTasks += list.getEntries().length;
      });
      observer.observe({ type: "longtask" });
      /** @type {number[]} */
      const frames = [];
      const start = await new Promise(requestAnimationFrame);
      for (let last = start; last - start < seconds * 1000; ) {
        const step = 12 * Math.sin((last - start) / 400);
        target?.dispatchEvent(new WheelEvent("wheel", { deltaX: step, deltaY: step }));
        target?.scrollBy(0, 40);
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
      }
      observer.disconnect();
      frames.sort((one, other) => one - other);
      const [median, p95, worst] = [0.5, 0.95, 1].map((share) =>
        frames[Math.floor(share * (frames.length - 1))].toFixed(1),
      );
      return { count: frames.length, cells: [median, p95, worst, longTasks] };
    },
    { selector: scrolled, seconds: SECONDS },
  );
}

/** @param {(task: number) => number[]} needsOf */
function planOf(needsOf) {
  const table = (/** @type {unknown} */ _, /** @type {number} */ task) =>
    `[tasks.t${task}]\nrun = "sleep 0.3"\nneeds = ${JSON.stringify(needsOf(task).map((need) => `t${need}`))}`;
  return Array.from({ length: TASKS }, table).join("\n");
}

const browser = await launch();
const system = await browser.newBrowserCDPSession();
console.log(
  "| Graph | Scene | Page CPU | Browser CPU | Median frame | 95th percentile | Worst | Long tasks |",
);
console.log("|---|---|--:|--:|--:|--:|--:|--:|");
for (const [shape, needsOf] of Object.entries(SHAPES)) {
  const project = new Project({ "plan.toml": planOf(needsOf) });
  try {
    await project.serve();
    await project.call("run_start", { plan: "plan.toml", id: shape });
    const { page, errors } = await newPage(browser, project);
    await page.goto(`/#token=${project.token}`);
    await page.locator("[data-connection=live]").waitFor();
    for (const [scene, tab, keys, scrolled] of SCENES) {
      await page.goto(`/#/runs/${shape}/${tab}`);
      await page.locator(".run-header .badge", { hasText: "Running" }).waitFor();
      for (const key of keys) await page.locator(".graph-surface").press(key);
      await sleep(500);
      console.log(`| ${[shape, scene, ...(await measure(page, scrolled))].join(" | ")} |`);
    }
    for (const error of errors) console.error(error);
    await page.context().close();
  } finally {
    await project.remove();
  }
}
await browser.close();

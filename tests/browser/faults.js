// Finds what makes a page hard to use: broken rules of axe, content that overflows, and controls that
// the keyboard misses. With SCREENSHOTS set to a folder, it also leaves a picture of each screen there.

import { join } from "node:path";
import axe from "axe-core";

/** @import { Locator, Page } from "playwright-core" */

/** Chromium also stops at a box that scrolls. */
const SPARE_TAB_PRESSES = 2;
const DESKTOP = { width: 1360, height: 850 };
const PHONE = { width: 390, height: 800 };
const SCREENS = /** @type {const} */ ([
  ["light", DESKTOP, "light"],
  ["dark", DESKTOP, "dark"],
  ["phone", PHONE, "light"],
]);

/** @param {Page} page @returns {Promise<string[]>} */
async function brokenRules(page) {
  // The page's policy refuses a script element, and does not apply to what the test evaluates.
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  /** @type {axe.AxeResults} */
  const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'] })");
  return violations.map(
    ({ id, nodes: [first] }) => `${id} at ${first.target}: ${first.failureSummary}`,
  );
}

/** The elements whose content sticks out of them sideways, or that make the page scroll that way.
 * @param {Page} page */
function overflowing(page) {
  const boxes =
    "html, main, dialog, .page, .pane, .task, .task-head, .run-header, .team-log, .card:not(.table), .notice";
  return page
    .locator(boxes)
    .evaluateAll((all) =>
      all
        .filter((it) => it.scrollWidth > it.clientWidth + 1)
        .map((it) => `too wide: ${it.localName}.${it.className}`),
    );
}

/** What reacts to a click, and cannot take the focus.
 * @param {Page} page */
function mouseOnly(page) {
  return page
    .locator("body *")
    .evaluateAll((all) =>
      all
        .filter((it) => it.onclick && !it.matches("button, a[href], dialog, [tabindex]"))
        .map((it) => `mouse only: ${it.localName}.${it.className}`),
    );
}

/** In both themes, and at a phone's width.
 * @param {Page} page @param {string} name */
export async function faultsOf(page, name) {
  const faults = [];
  for (const [screen, viewport, colorScheme] of SCREENS) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await page.evaluate(
      () => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))),
    );
    const found = [await brokenRules(page), await overflowing(page), await mouseOnly(page)];
    faults.push(...found.flat().map((fault) => `${name}, ${screen}: ${fault}`));
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${name}-${screen}.png`) });
  }
  await page.setViewportSize(DESKTOP);
  return faults;
}

/** The controls in `scope` that Tab does not reach or does not mark.
 * @param {Locator} scope @param {string} name */
export async function missedByTab(scope, name) {
  const page = scope.page();
  // The arrow keys reach the other radio buttons, lines of a file and tasks of a graph.
  const byArrows = "[type=radio]:not(:checked), :is(.comment-button, .node)[tabindex='-1']";
  const controls = scope
    .locator(
      `:is(a[href], button, input, select, textarea, summary, [tabindex='0']):not(${byArrows})`,
    )
    .filter({ visible: true });
  const reached = await page.evaluateHandle(() => {
    const [all, life] = [new Set(), new AbortController()];
    const note = () => {
      const it = document.activeElement;
      // A box to write in and a segment show their focus as a ring around their parent.
      const hasRing = it?.matches(".composer textarea, .segments input");
      if (it && (hasRing || getComputedStyle(it).outlineStyle !== "none")) all.add(it);
    };
    addEventListener("keyup", note, { signal: life.signal });
    return { all, life };
  });
  // Where Tab goes after the last control is up to the browser, so this starts at the first.
  await controls.first().focus();
  const presses = (await controls.count()) + SPARE_TAB_PRESSES;
  for (const key of ["Tab", "Shift+Tab", ...Array(presses).fill("Tab")])
    await page.keyboard.press(key);
  const missed = await controls.evaluateAll((all, seen) => {
    seen.life.abort();
    return all.filter((it) => !seen.all.has(it)).map((it) => it.outerHTML);
  }, reached);
  return missed.map((control) => `${name}: Tab misses ${control}`);
}

// What each test starts from: a server, and a page that is signed in and must log no error.

import assert from "node:assert/strict";
import { after, before } from "node:test";
import { isDeepStrictEqual } from "node:util";
import { launch, newPage, PATIENCE_MS, until } from "./browser.js";
import { Project } from "./project.js";

/** @import { TestContext } from "node:test" */
/** @import { Browser, BrowserContextOptions, Locator, Page } from "playwright-core" */

/** @type {Promise<Browser>} */
let browser;
before(() => {
  browser = launch();
});
after(async () => (await browser).close());

/** @param {TestContext} test @param {Record<string, string>} files
 * @param {BrowserContextOptions} [options] */
export async function open(test, files, options) {
  const project = new Project(files);
  /** @type {Awaited<ReturnType<typeof newPage>> | undefined} */
  let opened;
  test.after(async () => {
    const errors = [...(opened?.errors ?? [])];
    await opened?.page.context().close();
    await project.remove();
    assert.deepEqual(errors, []);
  });
  await project.serve();
  opened = await newPage(await browser, project, options);
  await opened.page.goto(`/#token=${project.token}`);
  await opened.page.locator("[data-connection=live]").waitFor();
  return { project, ...opened };
}

/** Starts `plan.toml` as the run `r1`, and goes to its page.
 * @param {Project} project @param {Page} page @param {string} rest What follows in the address. */
export async function startRun(project, page, rest = "") {
  await project.call("run_start", { plan: "plan.toml", id: "r1" });
  await page.goto(`/#/runs/r1${rest}`);
}

/** Loads the page again, and the server no longer tells it when anything has changed. A notice that
 * comes late would otherwise hide that a view does not load again by itself.
 * @param {Page} page */
export async function withoutChangeNotices(page) {
  await page.addInitScript(`
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (text) {
      send.call(this, text.replace('"changes_subscribe"', '"whoami"'));
    };`);
  await page.reload();
  await page.locator("[data-connection=live]").waitFor();
}

/** @param {Page} page @param {string} task @param {Api.TaskState} state */
export function node(page, task, state) {
  return page.locator(`.node[data-task="${task}"][data-state=${state}]`);
}

/** @param {Page} page @param {string} status */
export function runIs(page, status) {
  return page.locator(".run-header .badge", { hasText: status }).waitFor();
}

/** @param {Page | Locator} within @param {string} name */
export function press(within, name) {
  return within.getByRole("button", { name, exact: true }).click();
}

/** @param {Page | Locator} within @param {string | RegExp} name */
export function visit(within, name) {
  return within.getByRole("link", { name, exact: true }).click();
}

/** Waits until the text is on screen.
 * @param {Page | Locator} within @param {string | RegExp} text */
export function sees(within, text) {
  return within.getByText(text).filter({ visible: true }).first().waitFor();
}

/** Waits until the locator matches exactly these texts, in this order.
 * @param {Locator} locator @param {string[]} texts */
export async function reads(locator, texts) {
  const matches = async () => isDeepStrictEqual(await locator.allTextContents(), texts);
  // The assertion below says better what differs.
  await until("the texts match", matches).catch(() => {});
  assert.deepEqual(await locator.allTextContents(), texts);
}

/** Waits until some of the element can be seen, with no help from scrolling.
 * @param {Locator} locator */
export async function isInView(locator) {
  const seen = locator.evaluate(
    (element, patience) =>
      new Promise((resolve) => {
        setTimeout(() => resolve(false), patience);
        new IntersectionObserver(
          (all) => all.some((it) => it.isIntersecting) && resolve(true),
        ).observe(element);
      }),
    PATIENCE_MS,
  );
  assert(await seen, `${locator} is out of view`);
}

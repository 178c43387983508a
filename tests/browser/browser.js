// Headless Chromium, with the dashboard of a project open in it.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

/** @import { Browser, BrowserContext, BrowserContextOptions } from "playwright-core" */
/** @import { Project } from "./project.js" */

/** Reached only by a test that is about to fail. */
export const PATIENCE_MS = 60_000;
const SOURCES = fileURLToPath(new URL("../../src/server/dashboard", import.meta.url));

/** @param {string} what @param {() => boolean | Promise<boolean>} holds */
export async function until(what, holds) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert(Date.now() < deadline, `gave up waiting until ${what}`);
    await setTimeout(50);
  }
}

export function launch() {
  const candidates = (process.env.PATH ?? "").split(delimiter).map((dir) => join(dir, "chromium"));
  const executablePath = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  assert(executablePath, "put chromium on PATH, or set CHROMIUM to its path");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * `errors` collects what the page logs as an error or throws, and what it asks of other hosts.
 * @param {Browser} browser
 * @param {Project} project
 * @param {BrowserContextOptions} options
 */
export async function newPage(browser, project, options = {}) {
  const viewport = { width: 1360, height: 850 };
  const context = await browser.newContext({ viewport, baseURL: project.url, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  if (process.env.FROM_SOURCES) await serveSources(context, project);
  const page = await context.newPage();
  /** @type {string[]} */
  const errors = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.stack ?? error.message));
  page.on("request", (it) => it.url().startsWith(project.url) || errors.push(it.url()));
  return { page, errors };
}

/** Lets the page be worked on without a build. It keeps the server's policy.
 * @param {BrowserContext} context @param {Project} project */
async function serveSources(context, project) {
  const { headers } = await fetch(project.url);
  const policy = { "content-security-policy": headers.get("content-security-policy") ?? "" };
  // Chromium does not count a page that was put in this way as one from loopback.
  await context.grantPermissions(["local-network-access"]);
  await context.route(/^http:\/\/[^/]+\/(assets\/.*)?$/, (route) => {
    const name = route.request().url().split("/assets/")[1] ?? "index.html";
    return route.fulfill({ path: join(SOURCES, name), headers: policy });
  });
}

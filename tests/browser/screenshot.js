// Takes the README's picture again.

import { fileURLToPath } from "node:url";
import { launch, newPage } from "./browser.js";
import { startShowcase } from "./showcase.js";

const [browser, project] = [await launch(), await startShowcase()];
try {
  const options = { viewport: { width: 1560, height: 840 }, deviceScaleFactor: 1.5 };
  const { page } = await newPage(browser, project, options);
  await page.goto(`/#token=${project.token}`);
  await page.goto("/#/runs/checkout-1?task=payments");
  await page.getByText("cart-page needs you").waitFor();
  await page.getByRole("log").getByLabel("in_progress").waitFor();
  await page.locator(".node[data-task=api-docs][data-state=done]").waitFor();
  await page.locator(".sidebar").getByText("4/9").waitFor();
  await page.screenshot({
    path: fileURLToPath(new URL("../../docs/dashboard.png", import.meta.url)),
  });
} finally {
  await project.remove();
  await browser.close();
}

// Chromium, and a check of each page for accessibility and for fit, on a wide screen and on a phone.
import assert from "node:assert/strict";

import axe from "axe-core";
import { chromium } from "playwright-core";

const folder = process.env.FAREBOX_SCREENSHOTS;
const offline = ["--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args: offline });
const problems = [];

export const page = await browser.newPage();
page.on("dialog", (dialog) => problems.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && problems.push(message.text()));
page.on("pageerror", (error) => problems.push(error.message));

export const follow = async (control) => Promise.all([page.waitForEvent("load"), control.click()]);
export const open = (name, within = page) => follow(within.getByRole("link", { name, exact: true }));

export async function shows(text) {
  const found = page.locator("body", { hasText: text }).waitFor({ timeout: 20_000 });
  await found.catch(async () => assert.fail(`${page.url()} lacks ${text}: ${await page.locator("body").innerText()}`));
}

export async function submit(button, fields, within = page) {
  for (const [label, value] of Object.entries(fields)) await within.getByLabel(label).fill(value);
  await follow(within.getByRole("button", { name: button, exact: true }));
}

export async function inspect(name, { scripts = 0, maxHeight } = {}) {
  assert.equal(await page.locator("script").count(), scripts);
  await page.evaluate(axe.source);
  for (const [size, width] of [["narrow", 360], ["wide", 1200]]) {
    await page.setViewportSize({ width, height: 760 });
    const { violations } = await page.evaluate("axe.run({ preload: false })");
    problems.push(...violations.map(({ id, nodes }) => `${name}, ${size}: ${id} at ${nodes[0].html}`));
    if ((await page.evaluate("document.documentElement.scrollWidth")) > width) problems.push(`${name}, ${size}: it scrolls sideways`);
    const clip = maxHeight && { x: 0, y: 0, width, height: maxHeight };
    if (folder) await page.screenshot({ path: `${folder}/${name}-${size}.png`, fullPage: true, clip, caret: "initial" });
  }
}

/** Fails if any page had a problem on the way. */
export async function run(steps) {
  try {
    await steps();
    assert.deepEqual(problems, []);
  } finally {
    await browser.close();
  }
}

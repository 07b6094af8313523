// Uses the console in Chromium as a publisher, a buyer and an admin. Every page is checked for
// accessibility and for fit, on a wide screen and on a phone.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

import axe from "axe-core";
import { chromium } from "playwright-core";

const { URL: url, UPSTREAM, ADDRESS, PUBLISHER_KEY, BUYER_KEY, ADMIN_KEY, FAREBOX_SCREENSHOTS: folder } = process.env;
const SCRIPT = "<script>alert(1)</script>";
const offline = ["--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args: offline });
const page = await browser.newPage();
const problems = [];
page.on("dialog", (dialog) => problems.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && problems.push(message.text()));

const main = page.locator("main");
const section = (name) => page.locator("section", { has: page.getByRole("heading", { name, exact: true }) });
const figure = (name) => page.locator(".figures div", { hasText: name }).locator("dd").innerText();
const shows = async (text) => assert.ok((await main.innerText()).includes(text), `${page.url()} lacks ${text}: ${await main.innerText()}`);
const follow = async (control) => Promise.all([page.waitForEvent("load"), control.click()]);
const open = (name, within = page) => follow(within.getByRole("link", { name, exact: true }));

async function submit(button, fields, within = page) {
  for (const [label, value] of Object.entries(fields)) await within.getByLabel(label).fill(value);
  await follow(within.getByRole("button", { name: button, exact: true }));
}

async function inspect(name) {
  assert.equal(await page.locator("script").count(), 0);
  await page.evaluate(axe.source);
  for (const [size, width] of [["narrow", 360], ["wide", 1200]]) {
    await page.setViewportSize({ width, height: 760 });
    const { violations } = await page.evaluate("axe.run({ preload: false })");
    problems.push(...violations.map(({ id, nodes }) => `${name}, ${size}: ${id} at ${nodes[0].html}`));
    if ((await page.evaluate("document.documentElement.scrollWidth")) > width) problems.push(`${name}, ${size}: it scrolls sideways`);
    if (folder) await page.screenshot({ path: `${folder}/${name}-${size}.png`, fullPage: true, caret: "initial" });
  }
}

async function signIn(key) {
  if (await page.getByRole("button", { name: "Sign out" }).count()) await submit("Sign out", {});
  await page.goto(`${url}/console/sign-in`);
  await submit("Sign in", { "API key": key });
}

async function publish() {
  await signIn("wrong");
  await shows("unknown or revoked");
  await inspect("sign-in");
  await signIn(` ${PUBLISHER_KEY} `);
  await open("Listings");
  await submit("Add the wallet", { "EVM or Solana address": ADDRESS });
  const form = section("List something");
  await submit("Create the listing", { Name: SCRIPT, "Price, USD": "0,30", "Upstream URL": UPSTREAM, Description: `"><img src=x onerror=alert(2)>` }, form);
  await shows("a comma is ambiguous");
  await submit("Create the listing", { "Price, USD": "$0.30" }, form);
  await submit("Reprice", { [`Price of ${SCRIPT}`]: "0.40" });
  await submit("Create the listing", { Name: "=1+1", "Price, USD": "0.10", "Upstream URL": UPSTREAM }, form);
  await shows(SCRIPT);
  await inspect("listings");
}

/** Pays with the code that the catalogue gives, which uses a stock client. */
async function buy() {
  await open("Catalogue");
  for (const name of [SCRIPT, "=1+1"]) {
    const card = page.locator(".listing", { hasText: name });
    await card.getByText("Code that pays for it").click();
    const code = await card.locator("pre", { hasText: "@x402/fetch" }).innerText();
    assert.match(execFileSync("node", ["--input-type=module", "--eval", code]).toString(), /^call \d/);
  }
  await inspect("catalogue");
  const response = await page.goto(await page.locator(".listing p code").first().innerText());
  assert.ok(response.status() === 402 && response.headers()["payment-required"]);
  await shows("0.40 USD");
  await inspect("payment-required");
}

async function refund() {
  do await page.goto(`${url}/console/selling`);
  while ((await figure("Payments")) !== "2");
  assert.deepEqual([await figure("Revenue"), await figure("Available")], ["$0.50", "$0.45"]);
  await open(SCRIPT);
  await follow(main.locator("tbody a"));
  await submit("Refund", { Amount: "0.41" });
  await shows("only 0.40 USD");
  await submit("Refund", { Amount: "0.10" });
  await shows("partly refunded");
  await shows(SCRIPT);
  await inspect("receipt");
  const id = new URL(page.url()).pathname.split("/").pop();

  await open("Receipts");
  await inspect("receipts");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download as CSV").click()]);
  const csv = readFileSync(await download.path(), "utf8");
  assert.ok(csv.includes(`,"'=1+1",`) && csv.includes(`,"${SCRIPT}",`), csv);
  await open("Selling");
  assert.deepEqual([await figure("Revenue"), await figure("Available")], ["$0.40", "$0.36"]);
  await submit("Request a payout", { Amount: "0.16", "Send it to": SCRIPT });
  await inspect("selling");
  return id;
}

async function review() {
  await signIn(BUYER_KEY);
  await open("Buying");
  assert.deepEqual([await figure("Spend"), await figure("Available")], ["$0.40", "$0.60"]);
  await submit("Set the budget", { "A day, USD": "5" });
  await shows("$0.00 of $5.00");
  await submit("Create the key", { Name: SCRIPT });
  await shows("fbx_");
  await inspect("buying");
}

async function administer(id) {
  await signIn(ADMIN_KEY);
  await submit("Look up", { "Settlement id": ` ${id} ` });
  assert.deepEqual(await page.locator(".timeline strong").allInnerTexts(), ["claimed", "settled", "delivered", "cleared", "refund"]);
  await shows("ledger up");
  await inspect("admin");
  await page.getByLabel("The money").selectOption("refused");
  await submit("Resolve", {});
  await submit("Record", { "Reference or reason": "transfer 2291" });
  await shows("None is in doubt");
  await shows("None is waiting");
  await page.goto(`${url}/console/nowhere`);
  await inspect("not-found");
}

/** A publisher's page shares the console's host, and must not be able to read it. */
async function visitPublishersPage() {
  const json = { method: "POST", headers: { authorization: `Bearer ${PUBLISHER_KEY}` } };
  const api = async (path, body) => (await fetch(url + path, { ...json, body: JSON.stringify(body) })).json();
  const wallet = await api("/v1/wallets", { address: ADDRESS });
  await page.goto((await api("/v1/marketplace/listings", { name: "free", price: "0", wallet: wallet.id, upstream: UPSTREAM })).url);
  const read = `fetch("/console", { credentials: "include" }).then((answer) => answer.text(), () => "refused")`;
  assert.equal(await page.evaluate(read), "refused");
}

try {
  await publish();
  await buy();
  const id = await refund();
  await review();
  await administer(id);
  await visitPublishersPage();
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}

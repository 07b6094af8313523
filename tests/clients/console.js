// Uses the console in Chromium as a publisher, a buyer and an admin, and prints the publisher's key.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

import { follow, inspect, open, page, run, shows, submit } from "./browser.js";

const { URL: url, UPSTREAM, ADDRESS, BUYER_KEY, ADMIN_KEY } = process.env;
const SCRIPT = "<script>alert(1)</script>";
const PUBLISHER = "<i>Weather</i> Co";

const main = page.locator("main");
const section = (name) => page.locator("section", { has: page.getByRole("heading", { name, exact: true }) });
const figure = (name) => page.locator(".figures div", { hasText: name }).locator("dd").innerText();

async function signIn(key) {
  if (await page.getByRole("button", { name: "Sign out" }).count()) await submit("Sign out", {});
  await page.goto(`${url}/console/sign-in`);
  await submit("Sign in", { "API key": key });
}

async function signUp() {
  await signIn("wrong");
  await shows("unknown or revoked");
  await inspect("sign-in");
  await page.goto(url);
  await open("Sign up");
  await inspect("sign-up");
  await submit("Sign up", { "Your name": PUBLISHER });
  const key = await main.locator("pre").innerText();
  await inspect("new-key");
  await open("I have copied it");
  await inspect("first-run");
  return key;
}

async function publish() {
  await open("Add a wallet");
  await submit("Add the wallet", { "EVM or Solana address": ADDRESS });
  const form = section("List something");
  await submit("Create the listing", { Name: SCRIPT, "Price, USD": "0,30", "Upstream URL": UPSTREAM, Description: `"><img src=x onerror=alert(2)>` }, form);
  await shows("a comma is ambiguous");
  await inspect("form-error");
  await submit("Create the listing", { "Price, USD": "$0.30" }, form);
  await submit("Save the changes", { Tags: "tides, weather", "Secret header": "X-Key: 1" });
  await shows("The listing is changed");
  await inspect("listing");
  await open("Listings");
  await submit("Reprice", { [`Price of ${SCRIPT}`]: "0.40" });
  await submit("Create the listing", { Name: "=1+1", "Price, USD": "0.10", "Upstream URL": UPSTREAM }, form);
  await open("Listings");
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
  const response = await page.goto(await page.locator(".listing", { hasText: SCRIPT }).locator("p code").innerText());
  assert.ok(response.status() === 402 && response.headers()["payment-required"]);
  await shows("0.40 USD");
  await shows(`Sold by ${PUBLISHER}`);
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
  await page.goBack();
  await submit("Request a payout", { Amount: "0.16", "Send it to": SCRIPT });
  await inspect("already-sent");
  await open("Statement");
  assert.equal(await figure("Closing"), "$0.20");
  await inspect("statement");
  return id;
}

async function review() {
  await signIn(BUYER_KEY);
  await open("Buying");
  assert.deepEqual([await figure("Spend"), await figure("Available")], ["$0.40", "$0.60"]);
  await submit("Set the budget", { "A day, USD": "5" }, section("Budgets"));
  await shows("$0.00 of $5.00");
  await submit("Create the key", { Name: SCRIPT });
  await shows("fbx_");
  await open("I have copied it");
  await inspect("buying");
}

async function administer(id) {
  await signIn(ADMIN_KEY);
  await submit("Look up", { "Settlement id": ` ${id} ` });
  assert.deepEqual(await page.locator(".timeline strong").allInnerTexts(), ["claimed", "settled", "delivered", "cleared", "refund"]);
  await shows("ledger up");
  await inspect("admin");
  await section("Payments that need a person").getByLabel("Decision").selectOption("refused");
  await submit("Resolve", {});
  await submit("Yes, do it", {});
  // Enter sends nothing until a choice is made, and then only asks.
  const note = page.getByLabel("Reference or reason");
  await note.fill("transfer 2291");
  await note.press("Enter");
  await page.getByLabel("Decision").selectOption("paid");
  await Promise.all([page.waitForEvent("load"), note.press("Enter")]);
  await inspect("confirmation");
  await submit("Yes, do it", {});
  await shows("None is in doubt");
  await shows("None is waiting");
  await open("Orgs");
  await inspect("orgs");
  await open("Buyer Co");
  await submit("Deposit", { Amount: "5", Reference: "invoice-1" }, section("Deposit"));
  await submit("Yes, do it", {});
  await open("Orgs");
  await open(PUBLISHER);
  await inspect("org");
  await open("Audit");
  await inspect("audit");
  await open("API");
  await inspect("reference", { maxHeight: 4400 });
  await page.goto(`${url}/console/nowhere`);
  await inspect("not-found");
}

/** A publisher's page shares the console's host, and must not be able to read it. */
async function visitPublishersPage(key) {
  const json = { method: "POST", headers: { authorization: `Bearer ${key}` } };
  const api = async (path, body) => (await fetch(url + path, { ...json, body: JSON.stringify(body) })).json();
  const wallet = await api("/v1/wallets", { address: ADDRESS });
  await page.goto((await api("/v1/marketplace/listings", { name: "free", price: "0", wallet: wallet.id, upstream: UPSTREAM })).url);
  const read = `fetch("/console", { credentials: "include" }).then((answer) => answer.text(), () => "refused")`;
  assert.equal(await page.evaluate(read), "refused");
}

await run(async () => {
  const key = await signUp();
  await publish();
  await buy();
  const id = await refund();
  await review();
  await administer(id);
  await visitPublishersPage(key);
  console.log(key);
});

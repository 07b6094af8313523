// Pays on the 402 page in Chromium, with an injected wallet and from a balance.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { privateKeyToAccount } from "viem/accounts";

import { follow, inspect, open, page, run, shows, submit } from "./browser.js";

const { URL: url, PASS_URL, CLOSING_URL, ADMIN_KEY, PRIVATE_KEY, API_KEY } = process.env;
const { origin } = new URL(url);
const account = privateKeyToAccount(PRIVATE_KEY);
const DECLINED = { error: { code: 4001, message: "User rejected the request." } };
const wallet = { chainId: 1, declines: new Set(), signatures: 0 };
const requested = [];
page.on("request", (request) => requested.push(request.url()));

/** As real wallets do, it signs only for the chain that it is on. */
async function answer({ method, params }) {
  if (wallet.declines.delete(method)) return DECLINED;
  if (method === "eth_requestAccounts") return { result: [account.address.toLowerCase()] };
  if (method === "eth_chainId") return { result: `0x${wallet.chainId.toString(16)}` };
  if (method === "wallet_switchEthereumChain") return { result: void (wallet.chainId = Number(params[0].chainId)) };
  assert.equal(method, "eth_signTypedData_v4");
  const typed = JSON.parse(params[1]);
  if (typed.domain.chainId !== wallet.chainId) return { error: { code: -32603, message: "chainId must match the active chainId" } };
  wallet.signatures += 1;
  return { result: await account.signTypedData(typed) };
}

/** The wallet of the pass's page has only EIP-1193. The others announce themselves by EIP-6963. */
async function installWallet() {
  await page.exposeFunction("askWallet", answer);
  await page.addInitScript(`{
    const provider = { request: (call) => askWallet(call).then(({ result, error }) => (error ? Promise.reject(error) : result)) };
    window.ethereum = provider;
    const announce = () => dispatchEvent(new CustomEvent("eip6963:announceProvider", { detail: { info: { name: "Test Wallet" }, provider } }));
    if (!location.href.startsWith(${JSON.stringify(PASS_URL)})) addEventListener("eip6963:requestProvider", announce);
  }`);
}

const pay = page.getByRole("button", { name: /^Pay with/ });

async function withNoWallet() {
  const response = await page.goto(url);
  assert.ok(response.status() === 402 && response.headers()["payment-required"]);
  for (const text of ["<b>Tides</b>", "Sold by Seller Co", "0.01 USD", "This browser has none", "farebox pay"]) await shows(text);
  assert.ok((await page.locator("script").textContent()).length < 50_000);
  await inspect("checkout-no-wallet", { scripts: 1 });
}

async function throughMishaps() {
  await page.goto(url);
  assert.deepEqual(await pay.allInnerTexts(), ["Pay with Test Wallet"]);
  wallet.declines.add("wallet_switchEthereumChain").add("eth_signTypedData_v4");
  await pay.click();
  await shows("Your wallet is on another network. Switch it to base-sepolia. Nothing was charged.");
  await pay.click();
  await shows("You declined in your wallet. Nothing was charged.");
  await inspect("checkout", { scripts: 1 });

  // The server takes the payment and answers, and the answer never arrives.
  const lose = async (route) => assert.equal((await route.fetch()).status(), 200) ?? route.abort("connectionreset");
  await page.route(url, lose, { times: 1 });
  const twice = (button) => [button.click(), button.dispatchEvent(new Event("click"))];
  await Promise.all([page.waitForURL(/^chrome-error:/).catch(() => {}), page.waitForEvent("requestfailed"), pay.evaluate(twice)]);
  // Chromium loads its error page's address again by itself.
  await shows("call 1");
  await page.reload();
  await shows("call 1");
  assert.deepEqual([wallet.signatures, await page.evaluate("origin")], [1, "null"]);
}

async function aFileAndARedirect() {
  await page.goto(`${url}/file`);
  assert.ok(await page.locator("#problem").isHidden());
  const [download] = await Promise.all([page.waitForEvent("download"), pay.click()]);
  assert.deepEqual([download.suggestedFilename(), readFileSync(await download.path(), "utf8"), await pay.count()], ["tides.txt", "call 2", 0]);
  await page.goto(`${url}/old`);
  await pay.click();
  await shows("call 4");
  assert.equal(page.url(), `${url}/new`);
  // Later purchases have taken the cookie, and the first page is still there at no charge.
  await page.goto(url, { waitUntil: "commit" });
  await shows("call 1");
  assert.equal(wallet.signatures, 3);
}

async function aPass() {
  await page.goto(PASS_URL);
  await shows("One payment opens it for 1 hour");
  await page.getByRole("button", { name: "Pay with your wallet" }).click();
  await shows("call 5");
  await page.goto(`${PASS_URL}/next`);
  await shows("call 6");
  assert.equal(wallet.signatures, 5);
}

/** A payment that was refused is not sent again, however long the visitor takes to go back. */
async function refused() {
  await page.goto(CLOSING_URL);
  const close = async (route) => {
    const path = new URL(CLOSING_URL).pathname.replace("/r/", "/v1/marketplace/listings/");
    await page.request.post(`${origin}${path}/takedown`, { data: { reason: "closed" }, headers: { authorization: `Bearer ${ADMIN_KEY}` } });
    await route.continue();
  };
  await page.route(CLOSING_URL, close, { times: 1 });
  await pay.first().click();
  await shows("This payment did not go through");
  await inspect("checkout-refused", { scripts: 1 });
  const kept = await page.evaluate("Object.keys(localStorage)");
  assert.ok(kept.length > 0 && !kept.some((key) => key.includes(new URL(CLOSING_URL).pathname)), kept.join());
}

async function fromABalance() {
  await page.goto(`${url}/by-balance`);
  await open("Pay from a Farebox balance");
  await submit("Sign in", { "API key": API_KEY });
  const approval = page.url();
  await open("Buying");
  await submit("Top up", { Amount: "0.001" });
  await shows("Must be whole cents");
  await page.getByLabel("Amount").fill("0.50");
  await page.getByRole("button", { name: "Top up" }).click();
  await shows("Top up the balance of Buyer Co");
  await inspect("checkout-top-up", { scripts: 1 });
  await follow(pay);
  await shows("$1.50");

  await page.goto(approval);
  await inspect("pay");
  await page.getByRole("button", { name: "Pay $0.01" }).click();
  await shows("call 7");
  assert.deepEqual([page.url(), await page.evaluate("origin")], [`${url}/by-balance`, "null"]);
}

/** Back and a second approval, for an answer that is too large to keep. */
async function approvedTwice() {
  await page.goto(`${url}/large`);
  await open("Pay from a Farebox balance");
  const approval = page.url();
  await Promise.all([page.waitForEvent("download").then((file) => file.path()), page.getByRole("button", { name: "Pay $0.01" }).click()]);
  await page.goto(approval);
  await page.getByRole("button", { name: "Pay $0.01" }).click();
  await shows("you have paid for this");
  await page.getByRole("button", { name: "Pay again from your balance" }).waitFor();
}

await run(async () => {
  await withNoWallet();
  await installWallet();
  await throughMishaps();
  await aFileAndARedirect();
  await refused();
  await aPass();
  await fromABalance();
  await approvedTwice();
  assert.deepEqual(requested.filter((target) => /^http/.test(target) && !target.startsWith(origin)), []);
});

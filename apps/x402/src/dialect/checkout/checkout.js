// The 402 page's script. It puts a payment in a cookie, and loads the page again.
"use strict";

/**
 * @typedef {{ request(call: { method: string, params?: unknown[] }): Promise<any> }} Wallet
 * @typedef {{ network: string, amount: string, asset: string, payTo: string, maxTimeoutSeconds: number,
 *   extra: { name: string, version: string } }} Terms
 */

/** For this long, loading the page again shows what was bought, at no charge. */
const COOKIE_SECONDS = 3600;
const REJECTED = 4001;
const SENT = "farebox_sent";
const PAID = "farebox_paid ";
/** A page does not send its payment again sooner, so that two tabs cannot keep each other loading. */
const RESEND_AFTER_MS = 10_000;
const TYPES = {
  EIP712Domain: fields({ name: "string", version: "string", chainId: "uint256", verifyingContract: "address" }),
  TransferWithAuthorization: fields({
    from: "address", to: "address", value: "uint256", validAfter: "uint256", validBefore: "uint256", nonce: "bytes32",
  }),
};

const page = /** @type {Record<string, string>} */ (element("checkout").dataset);
const challenge = JSON.parse(page.terms);
const [chains, names] = [page.chains, page.names].map((list) => list.split(" ").filter(Boolean));
/** How far the server's clock is ahead of this one. */
const leadMs = Number(page.now) - Date.now();
const here = location.pathname + location.search;
/** Where this page's payment is kept. A redirect that adds a last slash leads to the same place. `forget.js` has it too. */
const kept = PAID + location.pathname.replace(/\/$/, "") + location.search;
/** This page has been bought, and cannot be sent again. */
const isBought = challenge.error === "payment_spent";
let isBusy = false;
let isSent = false;

/** @param {Record<string, string>} types */
function fields(types) {
  return Object.entries(types).map(([name, type]) => ({ name, type }));
}

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

function randomHex() {
  return Array.from(crypto.getRandomValues(new Uint8Array(32)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} text */
function complain(text) {
  Object.assign(element("problem"), { textContent: text, hidden: false });
  element("status").textContent = "";
}

/** @param {boolean} busy */
function setBusy(busy) {
  isBusy = busy;
  document.querySelectorAll("button").forEach((button) => (button.disabled = busy));
}

/**
 * The payment for this page, if it is recent. The cookie has room for only the last of a listing.
 * @returns {string | undefined}
 */
function earlierPayment() {
  const read = (/** @type {string} */ key) => JSON.parse(localStorage.getItem(key) ?? "{}");
  for (const key of Object.keys(localStorage)) {
    if (key.startsWith(PAID) && read(key).until < Date.now()) localStorage.removeItem(key);
  }
  return read(kept).payment;
}

/** @param {string} payment */
function send(payment) {
  const cookie = `${page.cookie}=${payment}`;
  localStorage.setItem(kept, JSON.stringify({ payment, until: Date.now() + COOKIE_SECONDS * 1000 }));
  sessionStorage.setItem(SENT, JSON.stringify({ page: here, at: Date.now() }));
  document.cookie = `${cookie}; Max-Age=${COOKIE_SECONDS}${page.attributes}`;
  if (!document.cookie.includes(cookie)) throw new Error("This browser did not keep the payment's cookie");
  // If the answer is a download, this page stays, and must not offer to pay again.
  isSent = true;
  const again = Object.assign(document.createElement("a"), { href: "", className: "button", textContent: "Ask for it again" });
  element("checkout").replaceChildren(again);
  element("status").textContent = "Your payment is sent. If it buys a file, look in your downloads.";
  location.reload();
}

/**
 * The terms for the wallet's own chain or, if that is not offered, for one that it switches to.
 * @param {Wallet} wallet
 * @returns {Promise<Terms>}
 */
async function chooseTerms(wallet) {
  const current = async () => `eip155:${Number(await wallet.request({ method: "eth_chainId" }))}`;
  for (const chain of chains) {
    if (chains.includes(await current())) break;
    const chainId = `0x${Number(chain.split(":")[1]).toString(16)}`;
    const refusal = await wallet.request({ method: "wallet_switchEthereumChain", params: [{ chainId }] }).catch((error) => error);
    if (refusal?.code === REJECTED) break;
  }
  const chain = await current();
  if (!chains.includes(chain)) throw new Error(`Your wallet is on another network. Switch it to ${names.join(" or ")}`);
  return challenge.accepts.find((/** @type {Terms} */ terms) => terms.network === chain);
}

/**
 * An x402 payment in base64. Its identifier lets it fetch a lost answer again.
 * @param {Wallet} wallet
 */
async function sign(wallet) {
  const [from] = await wallet.request({ method: "eth_requestAccounts" });
  const accepted = await chooseTerms(wallet);
  const validBefore = String(Math.floor((Date.now() + leadMs) / 1000) + accepted.maxTimeoutSeconds);
  const authorization = { from, to: accepted.payTo, value: accepted.amount, validAfter: "0", validBefore, nonce: `0x${randomHex()}` };
  const { name, version } = accepted.extra;
  const domain = { name, version, chainId: Number(accepted.network.split(":")[1]), verifyingContract: accepted.asset };
  const typed = { types: TYPES, primaryType: "TransferWithAuthorization", domain, message: authorization };
  const signature = await wallet.request({ method: "eth_signTypedData_v4", params: [from, JSON.stringify(typed)] });
  const quote = challenge.extensions["sbproxy-requirement"];
  const extensions = { "payment-identifier": { info: { id: randomHex() } }, "sbproxy-requirement": quote && { info: quote.info } };
  const payment = { x402Version: 2, resource: { url: challenge.resource.url }, accepted, payload: { signature, authorization }, extensions };
  return btoa(String.fromCharCode(...new TextEncoder().encode(JSON.stringify(payment))));
}

/** @param {() => Promise<string> | string} getPayment */
async function pay(getPayment) {
  if (isBusy) return;
  setBusy(true);
  element("problem").hidden = true;
  try {
    send(await getPayment());
  } catch (/** @type {any} */ error) {
    complain(`${error?.code === REJECTED ? "You declined in your wallet" : (error?.message ?? error)}. Nothing was charged.`);
    setBusy(false);
  }
}

/**
 * @param {string} how
 * @param {() => Promise<string> | string} getPayment
 */
function addButton(how, getPayment) {
  const button = Object.assign(document.createElement("button"), { textContent: `Pay ${isBought ? "again " : ""}${how}`, disabled: isBusy });
  button.addEventListener("click", () => pay(getPayment));
  element("wallets").append(button);
}

/** @type {Set<Wallet>} */
const offered = new Set();

/**
 * @param {string} name
 * @param {Wallet | undefined} wallet
 */
function offer(name, wallet) {
  if (!wallet || offered.has(wallet) || isSent || chains.length === 0) return;
  offered.add(wallet);
  addButton(`with ${name}`, () => {
    element("status").textContent = "Waiting for your wallet…";
    return sign(wallet);
  });
  element("no-wallet").textContent = `A wallet pays with USDC on ${names.join(" or ")}, and needs no gas.`;
  element("commands").removeAttribute("open");
}

// The cookie also comes with other pages of the listing. Its problem matters only on its own.
const sent = JSON.parse(sessionStorage.getItem(SENT) ?? "{}");
const wasSent = sent.page === here;
element("problem").hidden = !(challenge.error && (isBought || wasSent));
sessionStorage.removeItem(SENT);

// This page's own payment is tried before another is asked for.
const earlier = earlierPayment();
const isTooSoon = wasSent && Date.now() - sent.at < RESEND_AFTER_MS;
if (earlier && !isTooSoon && !document.cookie.includes(`${page.cookie}=${earlier}`)) send(earlier);

// EIP-6963, and for a wallet that does not announce itself, EIP-1193.
window.addEventListener("eip6963:announceProvider", (event) => {
  const { info, provider } = /** @type {CustomEvent} */ (event).detail;
  offer(info.name, provider);
});
window.dispatchEvent(new Event("eip6963:requestProvider"));
if (offered.size === 0) offer("your wallet", Reflect.get(window, "ethereum"));

// The console sends its visitor back with a voucher, once they have approved the price.
if (/^#voucher\.[\w.-]+$/.test(location.hash) && !isSent) {
  const voucher = location.hash.slice(1);
  history.replaceState(null, "", here);
  if (isBought) addButton("from your balance", () => voucher);
  else pay(() => voucher);
}

/**
 * Puts a price on your own routes. A running Farebox states the price, takes each payment once and
 * keeps the receipt. This package asks it about each request, and tells it what was delivered.
 */

export { enforce, type Middleware } from "./express.js";
export { enforceFetch, enforceHono, type FetchHandler } from "./fetch.js";
export { drain, type Options } from "./rail.js";
export type { Paid } from "./sale.js";

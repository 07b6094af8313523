export { FareboxClient } from "./client.js";
export * from "./errors.js";
export type * from "./types.js";

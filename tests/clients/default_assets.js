// Prints the official SDK's tables of assets.
import { DEFAULT_ASSETS as evm } from "@x402/evm";
import { DEFAULT_ASSETS as svm } from "@x402/svm";

console.log(JSON.stringify({ ...evm, ...svm }));

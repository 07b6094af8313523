// Compiles the stand-in for the upto proxy, and prints its creation code.
import { readFileSync } from "node:fs";

import solc from "solc";

const sources = { proxy: { content: readFileSync("UptoProxy.sol", "utf8") } };
const settings = { viaIR: true, optimizer: { enabled: true }, outputSelection: { "*": { "*": ["evm.bytecode.object"] } } };
const { contracts, errors } = JSON.parse(solc.compile(JSON.stringify({ language: "Solidity", sources, settings })));
if (!contracts) throw new Error(errors.map((error) => error.formattedMessage).join("\n"));
console.log(contracts.proxy.UptoProxy.evm.bytecode.object);

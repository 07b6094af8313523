// The official facilitator behind HTTP, for an EVM or a Solana node. It prints its URL.
import { createKeyPairSignerFromPrivateKeyBytes } from "@solana/kit";
import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { ExactEvmScheme } from "@x402/evm/exact/facilitator";
import { UptoEvmScheme } from "@x402/evm/upto/facilitator";
import { toFacilitatorSvmSigner } from "@x402/svm";
import { ExactSvmScheme } from "@x402/svm/exact/facilitator";
import express from "express";
import { createWalletClient, hexToBytes, http, nonceManager, publicActions } from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { baseSepolia } from "viem/chains";

const { NETWORK: network, RPC: rpc, PRIVATE_KEY: privateKey } = process.env;

const facilitator = new x402Facilitator();
if (network.startsWith("solana:")) {
  const signer = await createKeyPairSignerFromPrivateKeyBytes(hexToBytes(privateKey));
  facilitator.register(network, new ExactSvmScheme(toFacilitatorSvmSigner(signer, { defaultRpcUrl: rpc })));
} else {
  // Without a nonce manager it fails under load, and by default it looks for a receipt only each second.
  const account = privateKeyToAccount(privateKey, { nonceManager });
  const options = { account, chain: baseSepolia, transport: http(rpc), pollingInterval: 20 };
  const client = createWalletClient(options).extend(publicActions);
  const signer = toFacilitatorEvmSigner({ ...client, address: account.address });
  facilitator.register(network, new ExactEvmScheme(signer)).register(network, new UptoEvmScheme(signer));
}

const app = express().use(express.json());
app.get("/supported", (_, response) => response.json(facilitator.getSupported()));
for (const call of ["verify", "settle"]) {
  app.post(`/${call}`, async ({ body }, response) => {
    try {
      response.json(await facilitator[call](body.paymentPayload, body.paymentRequirements));
    } catch (error) {
      response.status(500).json({ error: error.message });
    }
  });
}
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));

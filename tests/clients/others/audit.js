// What @agentcash/discovery makes of a listing: of its OpenAPI document at DOCUMENT, and of its 402 at URL.
import * as audit from "@agentcash/discovery";

import { url } from "../order.js";

const { origin, pathname } = new URL(url);
const document = (await audit.getOpenAPI(origin, undefined, undefined, process.env.DOCUMENT))._unsafeUnwrap();
const index = audit.checkL2ForOpenAPI(document);
const described = index.routes.map(({ path, method }) => ({ ...audit.getL3ForOpenAPI(document, path, method), path, method }));
await audit.attachProbePayload(url, described.filter(({ path }) => path === pathname));
const probed = (await audit.checkEndpointSchema({ url, probe: true })).advisories;

const findings = [
  ...audit.getWarningsForOpenAPI(document),
  ...audit.getWarningsForL2(index),
  ...[...described, ...probed].flatMap(audit.getWarningsForL3),
];
console.log(JSON.stringify({ routes: index.routes, probed: probed.map(({ method, authMode }) => [method, authMode]), findings }));

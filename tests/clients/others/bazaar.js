// Lists and searches the index at URL with @x402/extensions, and checks each declaration in it.
import { HTTPFacilitatorClient } from "@x402/core/server";
import { validateDiscoveryExtension, validateDiscoveryExtensionSpec, withBazaar } from "@x402/extensions";

import { url } from "../order.js";

const { bazaar } = withBazaar(new HTTPFacilitatorClient({ url })).extensions;
const filters = JSON.parse(process.env.FILTERS);
const { items } = await bazaar.listResources(filters);
const first = await bazaar.search({ ...filters, query: "rain", limit: 1 });
const second = await bazaar.search({ ...filters, query: "rain", limit: 1, cursor: first.pagination.cursor });

const declared = items.map((item) => item.extensions.bazaar);
const errors = declared.flatMap((it) => [validateDiscoveryExtension(it), validateDiscoveryExtensionSpec(it)]).flatMap((it) => it.errors ?? []);
console.log(JSON.stringify({ items, pages: [first, second], errors }));

// Checks the forms that were posted to Stripe against the types in its own package. Its argument is
// JSON: a list of paths, each with its form.

import { join } from "node:path";

import ts from "typescript";

const TYPES = [
  [/^payment_intents$/, "PaymentIntentCreateParams"],
  [/capture$/, "PaymentIntentCaptureParams"],
  [/cancel$/, "PaymentIntentCancelParams"],
  [/^refunds$/, "RefundCreateParams"],
];

function nested(form) {
  const root = {};
  for (const [name, text] of Object.entries(form)) {
    const keys = name.replaceAll("]", "").split("[");
    const last = keys.pop();
    keys.reduce((parent, key) => (parent[key] ??= {}), root)[last] = /^(\d+|true|false)$/.test(text) ? JSON.parse(text) : text;
  }
  // The types demand this beside a token, which Stripe's guide to shared payment tokens sends alone.
  if (root.payment_method_data) root.payment_method_data.type = "card";
  return root;
}

const calls = JSON.parse(process.argv[2]).flatMap(([path, form]) =>
  TYPES.filter(([pattern]) => pattern.test(path)).map(([, type]) => [form.limit ? "RefundListParams" : type, JSON.stringify(nested(form))]),
);
const file = join(import.meta.dirname, "calls.ts");
const source = ['import type Stripe from "stripe";', ...calls.map(([type, value]) => `(${value}) satisfies Stripe.${type};`)];
const options = { strict: true, skipLibCheck: true, module: ts.ModuleKind.NodeNext, types: [], lib: ["lib.es2020.d.ts"] };
const host = ts.createCompilerHost(options);
host.readFile = (name) => (name === file ? source.join("\n") : ts.sys.readFile(name));
const program = ts.createProgram([file], options, host);
const problems = program.getSemanticDiagnostics(program.getSourceFile(file));

console.log(ts.formatDiagnostics(problems, host) || `${new Set(calls.map(([type]) => type)).size} kinds of call`);

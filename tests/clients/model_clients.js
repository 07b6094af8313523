// Makes each call in CALLS with the official OpenAI or Anthropic client, and prints what came of it.
// With API_KEY that key pays. Without, a stock paying `fetch` does, and the client's key is a dummy.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

import { apiKey, url as baseURL } from "./order.js";
import { pay } from "./upto_payer.js";

const options = { baseURL, apiKey: apiKey ?? "sk-unused", maxRetries: 0, ...(!apiKey && { fetch: pay() }) };
const [openai, anthropic] = [new OpenAI(options), new Anthropic(options)];
const { MODEL: model, PROMPT: input } = process.env;
const asked = { model, messages: [{ role: "user", content: input }], max_tokens: 300 };

const ofChat = ({ choices, usage }) => ({ text: choices[0].message.content, usage });
const ofResponse = ({ output, usage }) => ({ text: output[0].content[0].text, usage });
const ofMessage = ({ content, usage }) => ({ text: content[0].text, usage });
const ids = ({ data }) => ({ text: data.map(({ id }) => id).join() });
const calls = {
  chat: () => openai.chat.completions.create(asked).then(ofChat),
  chat_stream: () => openai.chat.completions.stream({ ...asked, stream_options: { include_usage: true } }).finalChatCompletion().then(ofChat),
  responses: () => openai.responses.create({ model, input }).then(ofResponse),
  responses_stream: () => openai.responses.stream({ model, input }).finalResponse().then(ofResponse),
  messages: () => anthropic.messages.create(asked).then(ofMessage),
  messages_stream: () => anthropic.messages.stream(asked).finalMessage().then(ofMessage),
  embeddings: () => openai.embeddings.create({ model, input, encoding_format: "float" }).then(({ data }) => ({ text: data[0].embedding.join() })),
  openai_models: () => openai.models.list().then(ids),
  anthropic_models: () => anthropic.models.list().then(ids),
};

const seen = [];
for (const name of process.env.CALLS.split(" ")) {
  seen.push(await calls[name]().catch(({ status, message }) => ({ status, error: message })));
}
console.log(JSON.stringify(seen));

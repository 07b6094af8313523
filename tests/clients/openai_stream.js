// Streams one completion with the stock OpenAI client, and prints the text and any error.
import OpenAI from "openai";

const { URL: baseURL, API_KEY: apiKey, PROMPT: content } = process.env;
const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
const seen = { text: "", error: null };
try {
  const request = { model: "small", stream: true, messages: [{ role: "user", content }] };
  for await (const chunk of await client.chat.completions.create(request)) {
    seen.text += chunk.choices[0]?.delta.content ?? "";
  }
} catch (error) {
  seen.error = error.message;
}
console.log(JSON.stringify(seen));

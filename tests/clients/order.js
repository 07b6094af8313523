// What the suite asks a client to buy, and how the client answers.

export const { URL: url, ASSET: asset, PRIVATE_KEY: privateKey, API_KEY: apiKey } = process.env;

export const request = {
  method: "POST",
  body: "a question",
  headers: apiKey ? { Authorization: `Bearer ${apiKey}` } : {},
};

export async function report(response) {
  const receipt = response.headers.get("payment-response") ?? response.headers.get("x-payment-response");
  const body = await response.text().catch(() => null);
  console.log(JSON.stringify({ status: response.status, body, receipt: receipt && JSON.parse(atob(receipt)) }));
}

export const reportAxios = ({ status, headers, data }) => report(new Response(data, { status, headers: headers.toJSON() }));

export const toolCall = { name: "forecast", arguments: { city: "Oslo" } };

export const reportTool = (result, receipt) => console.log(JSON.stringify({ answer: result.structuredContent, receipt }));

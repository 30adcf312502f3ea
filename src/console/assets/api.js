// Requests to walmask. The token is kept for this tab only, and is sent in a header that no other site can set.

const TOKEN = "walmask-token";
const PATIENCE_MS = 25_000;

/** An answer that is not a success. Its message is meant for the user. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export async function request(route, body) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const options = { headers, signal: AbortSignal.timeout(PATIENCE_MS) };
  if (body) {
    headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  }
  const response = await fetch(`api/${route}`, options);
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

export const explain = (error) => (error instanceof Refusal ? error.message : "walmask does not answer");

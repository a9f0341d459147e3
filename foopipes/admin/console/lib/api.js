import { parseKeeping } from "./json.js";
import { redraw } from "./live.js";
import { queryString } from "./route.js";
import { signOut, token } from "./session.js";

const TIMEOUT_MS = 20_000;
const CONTENT = ["data", "metadata"];

/** The status is 0 when no answer came. */
class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that keeps each value inside its own part of the path. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** In an answer, a message's `data` and `metadata` are JSON text. */
export async function get(address, query = {}) {
  const response = await request(address + queryString(query), { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const text = await response.text().catch(unanswered);
  return address.startsWith("dead-letters") ? parseKeeping(text, CONTENT) : JSON.parse(text);
}

/** The body is JSON text. */
export async function post(address, body = "{}") {
  const response = await request(address, { method: "POST", body }, { "Content-Type": "application/json" });
  const text = await response.text().catch(unanswered);
  return address.endsWith("/dry-run") ? parseKeeping(text, CONTENT) : JSON.parse(text);
}

/** Resolves once the stream is open. It then gives the messages that have come, a batch at a time. */
export async function stream(address, signal) {
  const response = await request(address, { signal });
  return batches(response.body.pipeThrough(new TextDecoderStream()).getReader());
}

async function* batches(reader) {
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(unanswered);
    if (done) unanswered();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield lines.filter(Boolean).map((line) => parseKeeping(line, CONTENT));
  }
}

async function request(address, options, headers = {}) {
  // A header holds bytes, so the token goes as its UTF-8.
  const sent = token();
  headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(sent))}`;
  const response = await fetch(`api/v1/${address}`, { ...options, headers }).catch(unanswered);
  if (response.ok) return response;
  if (response.status === 401 && sent === token()) {
    signOut({ refused: true });
    redraw();
  }
  const problem = await response.json().catch(() => ({})); // a proxy's error page is not JSON
  throw new ApiError(response.status, problem.detail ?? `the answer was ${response.status} ${response.statusText}`);
}

function unanswered() {
  throw new ApiError(0, "the daemon did not answer");
}

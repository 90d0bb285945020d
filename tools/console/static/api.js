// Calls to the HTTP API.

export class ApiError extends Error {
  /** `status` is 0 if the broker could not be reached. */
  constructor(message, status, needsLogin = false) {
    super(message);
    Object.assign(this, { status, needsLogin });
  }
}

/** A template tag for a path under api/, which percent-encodes the names in it. */
export function path(parts, ...names) {
  // Browsers resolve these as folders however they are encoded, and the call would reach another object.
  if (names.some((name) => name === "." || name === "..")) {
    throw new ApiError("A browser cannot put the name . or .. in a path. Use the command line.", 400);
  }
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export const queryText = (query) =>
  String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== "")));

/** Keeps integers that a JavaScript number would round, where the browser can. */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context
      ? JSON.rawJSON(context.source)
      : value,
  );

/** Returns the reply's text. A body that is a file is sent as it is. */
export async function request(method, target, body, query = {}) {
  let response, text;
  try {
    response = await fetch(`api/${target}?${queryText(query)}`, {
      method,
      headers: { "x-requested-with": "console", "content-type": "application/json" },
      body: body instanceof Blob ? body : JSON.stringify(body),
      signal: method === "GET" ? AbortSignal.timeout(20_000) : null,
    });
    text = await response.text();
  } catch {
    const doubt = method === "GET" ? "" : " The change may or may not have been made.";
    throw new ApiError(`The broker cannot be reached.${doubt}`, 0);
  }
  if (response.ok) return text;
  if (!response.headers.get("content-type")?.includes("json")) {
    throw new ApiError(`The broker cannot be reached: something on the way answered ${response.status}.`, 0);
  }
  throw new ApiError(JSON.parse(text).reason, response.status, response.headers.has("www-authenticate"));
}

export const send = async (...call) => parseJson((await request(...call)) || "null");
export const get = (target, query) => send("GET", target, undefined, query);

/** How many items a listing has. */
export const countOf = async (target) => (await get(target, { page: 1, page_size: 1 })).total_count;

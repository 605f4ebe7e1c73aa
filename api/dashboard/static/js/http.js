// Requests to the gateway's public routes.

import { partsOf, searchOf } from "./route.js";
import { observable } from "./ui.js";

const OUTCOME_UNKNOWN = 504;
const COMMAND_TRIES = 3;

/** Why the gateway no longer accepts this browser's session, if it does not. */
export const signedOut = observable(null);

/** A refusal in the gateway's own sentence. The status is 0 when it could not be reached. */
export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get passing() {
    return this.status === 0 || [502, 503, 504].includes(this.status);
  }
}

export const pathOf = (ref) => partsOf(ref).map(encodeURIComponent).join("/");

export const address = (path, query = {}) => `v1/${path}${searchOf(query)}`;

export async function request(path, query, options) {
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Problem(0, "The gateway cannot be reached; check that the cluster is up.");
  });
  if (response.ok) return response;
  const { detail = `The gateway answered ${response.status}.` } = await response.json().catch(() => ({}));
  // One that was dropped has lost its sentence, and must not replace another's.
  if (response.status === 401 && !options?.signal?.aborted) signedOut.set(detail);
  throw new Problem(response.status, detail);
}

export const get = async (path, query, signal) => (await request(path, query, { signal })).json();

/** One page of a list, and the cursor of the next. */
export async function page(path, query, signal) {
  const response = await request(path, query, { signal });
  const next = response.headers.get("Link")?.match(/\?([^>]*)>/)?.[1];
  return { items: await response.json(), cursor: new URLSearchParams(next).get("cursor") };
}

/** Every try carries one key, so a command takes effect once. */
export async function post(path, body = {}, signal) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  for (let tries = 1; ; tries++) {
    try {
      return await request(path, {}, { method: "POST", headers, body: JSON.stringify(body), signal });
    } catch (problem) {
      if (problem.status !== OUTCOME_UNKNOWN || tries === COMMAND_TRIES) throw problem;
    }
  }
}

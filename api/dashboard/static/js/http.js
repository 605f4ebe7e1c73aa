// Requests to the gateway's public routes.

import { partsOf, searchOf } from "./route.js";
import { observable } from "./ui.js";

const OUTCOME_UNKNOWN = 504;
const COMMAND_TRIES = 3;
const ITEMS_A_PAGE = 2000;
const MAX_ITEMS = 200_000;

/** Why the gateway no longer accepts this browser's session, if it does not. */
export const signedOut = observable(null);

/** An error response, with the gateway's message. The status is 0 if the gateway could not be reached. */
export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get passing() {
    return this.status === 0 || [502, 503, 504].includes(this.status);
  }
}

/** The gateway words its refusals for the command line. These replace the advice that has no meaning on a page. */
const FOR_A_PAGE = [
  [/^This needs a token.*/s, "This browser is no longer signed in."],
  [/,? and run `rota login`/, ""],
  [/[;:] `rota [^`]*` (lists them|gives the ids)\./, "."],
  [/; \/openapi\.json lists [^.]*\./, "."],
  [/^The query is wrong/, "This page's address is wrong"],
  [/; give its number, or `last`/, ""],
];

/** The Problem for a refusal of the gateway. After one of 401, the page asks for a token. */
export function refusal(status, detail) {
  const problem = new Problem(status, FOR_A_PAGE.reduce((text, [pattern, words]) => text.replace(pattern, words), detail));
  if (status === 401) signedOut.set(problem.message);
  return problem;
}

export const pathOf = (ref) => partsOf(ref).map(encodeURIComponent).join("/");

export const address = (path, query = {}) => `v1/${path}${searchOf(query)}`;

export async function request(path, query, options) {
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Problem(0, "The gateway cannot be reached; check that the cluster is up.");
  });
  if (response.ok) return response;
  const { detail = `The gateway answered ${response.status}.` } = await response.json().catch(() => ({}));
  // An aborted request has lost the gateway's message, so it must not replace that of another request.
  throw options?.signal?.aborted ? new Problem(response.status, detail) : refusal(response.status, detail);
}

export const get = async (path, query, signal) => (await request(path, query, { signal })).json();
export const getText = async (path, query, signal) => (await request(path, query, { signal })).text();

/** One page of a list, and the cursor of the next. */
export async function page(path, query, signal) {
  const response = await request(path, query, { signal });
  const next = response.headers.get("Link")?.match(/\?([^>]*)>/)?.[1];
  return { items: await response.json(), cursor: new URLSearchParams(next).get("cursor") };
}

/** A whole list, as `{items, cut}`. `cut` says that it had more than `MAX_ITEMS`. */
export async function allPages(path, query) {
  let [items, cursor] = [[], null];
  do {
    const found = await page(path, { ...query, limit: ITEMS_A_PAGE, cursor });
    [items, cursor] = [items.concat(found.items), found.cursor];
  } while (cursor && items.length < MAX_ITEMS);
  return { items, cut: Boolean(cursor) };
}

/** Sends a command, and retries if its outcome is unknown. All tries share one Idempotency-Key, so it runs once. */
export async function send(method, path, { query, body = {}, signal } = {}) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  for (let tries = 1; ; tries++) {
    try {
      return await request(path, query, { method, headers, body: JSON.stringify(body), signal });
    } catch (problem) {
      if (problem.status !== OUTCOME_UNKNOWN || tries === COMMAND_TRIES) throw problem;
    }
  }
}

export const post = (path, body, signal) => send("POST", path, { body, signal });

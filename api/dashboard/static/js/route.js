// The URL's fragment, after `#`: a page's path, and a query with all that is needed to share the view.

import { observable } from "./ui.js";

const WITH_PAST = ["", "nodes", "experiments"];

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** By history entry, what Back should restore: where the page and each list were scrolled, and the link that was followed. */
const memories = new Map();
const MAX_MEMORIES = 200;

function memoryOfEntry() {
  if (!history.state?.id) history.replaceState({ id: Math.random() }, "");
  const { id } = history.state;
  if (!memories.has(id)) memories.set(id, { lists: new Map() });
  if (memories.size > MAX_MEMORIES) memories.delete(memories.keys().next().value);
  return memories.get(id);
}

function read() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const parts = path.split("/").filter(Boolean).map(decode);
  return { parts, query: Object.fromEntries(new URLSearchParams(search)), memory: memoryOfEntry() };
}

export const route = observable(read());
history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  Object.assign(route.get().memory, { top: scrollY, followed: document.activeElement?.closest("main a")?.getAttribute("href") });
  route.set(read());
});

export const hasPast = (parts) => WITH_PAST.includes(parts[0] ?? "");

export function searchOf(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}`.replace(/%3A|%2C|%2F/g, decodeURIComponent) : "";
}

/** A link to another page, which keeps the past time (`at`) that this page shows. */
export function link(parts, query = {}) {
  const at = hasPast(parts) ? route.get().query.at : null;
  return `#/${parts.map(encodeURIComponent).join("/")}${searchOf({ at, ...query })}`;
}

/** The path segments for a reference such as `42` or `42/train.3`. Pages and API routes use the same ones. */
export function partsOf(ref) {
  const [experiment, job] = String(ref).split("/");
  return job ? ["experiments", experiment, "jobs", job] : ["experiments", experiment];
}

export const refLink = (ref, query) => link(partsOf(ref), query);
export const nodeLink = (name) => link(["nodes", name]);
export const scheduleLink = (user, name) => link(["schedules", user, name]);

/** Changes part of the query without a new history entry, so that Back leaves the page and does not undo typing. */
export function setQuery(changes) {
  // Read the URL itself: the `hashchange` event of a link that was just followed may not have fired yet.
  const { parts, query } = read();
  history.replaceState(history.state, "", link(parts, { ...query, ...changes }));
  route.set(read());
}

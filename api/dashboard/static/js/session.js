// The signed-in user. The token is exchanged for an HttpOnly cookie, and is stored nowhere that a script can read.

import { setClock } from "./clock.js";
import { Problem, request, signedOut } from "./http.js";
import { observable } from "./ui.js";

/**
 * The localStorage key for the signed-in user, since scripts cannot see the cookie. Without it the page skips a
 * request that would be refused; with it the page can render before the gateway has answered. Tabs share the cookie,
 * so each follows the others' changes of this key.
 */
const HINT = "rota.session";

/** The signed-in user, from `/v1/status`: `{user, role, projects, started_at}`, or null. */
export const session = observable(JSON.parse(localStorage.getItem(HINT)));

addEventListener("storage", ({ key }) => {
  if (key !== HINT && key !== null) return;
  session.set(JSON.parse(localStorage.getItem(HINT)));
  signedOut.set(null);
});

async function identify() {
  const response = await request("status");
  setClock(response.headers.get("Date"));
  const { user, role, projects, started_at } = await response.json();
  const me = { user, role, projects, started_at };
  if (JSON.stringify(me) !== JSON.stringify(session.get())) session.set(me);
  localStorage.setItem(HINT, JSON.stringify(me));
  signedOut.set(null);
}

export const resume = async () => session.get() && identify();

export async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) throw new Problem(401, "That is not a token; paste it whole, without spaces.");
  await request("session", {}, { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  // Tell the other tabs even if the user is the same, since they may have been refused with the last token.
  if (signedOut.get()) localStorage.removeItem(HINT);
  await identify();
}

export async function signOut() {
  await request("session", {}, { method: "DELETE" });
  localStorage.removeItem(HINT);
  session.set(null);
}

/**
 * The token in a sign-in URL, if any. It is removed from the address bar and the browser's history. If the URL
 * `before` it was waiting for a sign-in, that page is shown next.
 */
export function takeToken(before) {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  const waited = before && (!session.get() || signedOut.get()) && new URL(before).hash;
  if (token) location.replace(waited?.startsWith?.("#/") ? waited : "#/");
  return token;
}

// These only decide which buttons to show. The scheduler checks every command itself.

export const isLimited = () => session.get().projects.length > 0;
export const isAdmin = () => session.get().role === "admin" && !isLimited();
export const maySubmit = () => session.get().role !== "viewer";

export function owns({ user }) {
  const me = session.get();
  return me.role === "admin" || (me.role === "member" && me.user === user);
}

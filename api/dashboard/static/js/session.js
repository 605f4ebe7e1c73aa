// The signed-in user. The token is exchanged for an HttpOnly cookie, and is stored nowhere that a script can read.

import { setClock } from "./clock.js";
import { Problem, request, signedOut } from "./http.js";
import { observable } from "./ui.js";

/**
 * The localStorage key for the signed-in user, since scripts cannot see the cookie. Without it the page skips a
 * request that would be refused; with it the page can render before the gateway has answered.
 */
const HINT = "rota.session";

/** The signed-in user, from `/v1/status`: `{user, role, projects, started_at}`, or null. */
export const session = observable(JSON.parse(localStorage.getItem(HINT)));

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
  await identify();
}

export async function signOut() {
  await request("session", {}, { method: "DELETE" });
  localStorage.removeItem(HINT);
  session.set(null);
}

/** The token in a sign-in URL, if any. It is removed from the address bar and the browser's history. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) location.replace("#/");
  return token;
}

// `isAdmin` and `owns` only decide which buttons to show. The scheduler checks every command itself.

export function isAdmin() {
  const { role, projects } = session.get();
  return role === "admin" && !projects.length;
}

export function owns({ user }) {
  const me = session.get();
  return me.role === "admin" || (me.role === "member" && me.user === user);
}

// Who is signed in. The token is traded for an HttpOnly cookie, and kept nowhere that a script can read.

import { setClock } from "./clock.js";
import { Problem, request, signedOut } from "./http.js";
import { observable } from "./ui.js";

/**
 * Scripts cannot see the cookie. This says that there should be one, which saves a refused request; and whose
 * it is, so that a page need not wait to be told.
 */
const HINT = "rota.session";

/** Of the gateway's `/v1/status`: `{user, role, projects, started_at}`, or null. */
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

/** The token of a sign-in address, which is taken out of the address bar and the history. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) location.replace("#/");
  return token;
}

// These only decide which buttons to show. The scheduler checks every command itself.

export function isAdmin() {
  const { role, projects } = session.get();
  return role === "admin" && !projects.length;
}

export function owns({ user }) {
  const me = session.get();
  return me.role === "admin" || (me.role === "member" && me.user === user);
}

// Who is signed in. The token is traded for an HttpOnly cookie, and kept nowhere that a script can read.

import { setClock } from "./clock.js";
import { Problem, request, signedOut } from "./http.js";
import { observable } from "./ui.js";

/** Scripts cannot see the cookie. This says that there should be one, which saves a refused request. */
const HINT = "rota.signed-in";

/** The gateway's `/v1/status`, or null. */
export const session = observable(null);

export async function resume() {
  if (!localStorage.getItem(HINT)) return;
  const response = await request("status");
  setClock(response.headers.get("Date"));
  session.set(await response.json());
  signedOut.set(null);
}

export async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) throw new Problem(401, "That is not a token; paste it whole, without spaces.");
  await request("session", {}, { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  localStorage.setItem(HINT, "yes");
  await resume();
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

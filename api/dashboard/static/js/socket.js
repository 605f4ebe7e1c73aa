// WebSockets that reconnect by themselves, and their combined connection state.

import { heardUntil, now } from "./clock.js";
import { address, refusal } from "./http.js";
import { observable } from "./ui.js";

const FIRST_RETRY_MS = 300;
const LONGEST_RETRY_MS = 4000;
/** How long a socket with a heartbeat may be silent. The gateway sends one every two seconds. */
const SILENCE_MS = 8000;
const PROBLEM_CODES = 4000;

const sockets = new Map();
/** For each socket, the function that gives up its connection and makes another. */
const restarts = new Set();
let heardAt = now();

/** The state of the page's sockets: "live", "lost", or null on a page without any. */
export const connection = observable(null);

/** The number of reconnections so far. After each one, data that was fetched earlier may be out of date. */
export const recoveries = observable(0);

function report(socket, state) {
  if (state) sockets.set(socket, state);
  else sockets.delete(socket);
  const states = [...sockets.values()];
  const next = states.includes("lost") ? "lost" : states.length ? "live" : null;
  if (connection.get() === "lost" && next !== "lost") recoveries.set(recoveries.get() + 1);
  heardUntil.set(next === "lost" ? (heardUntil.get() ?? heardAt) : null);
  connection.set(next);
}

// A socket whose network or gateway has gone can stay open, and silent, for minutes.
const restartAll = () => restarts.forEach((restart) => restart());
addEventListener("offline", restartAll);

export function openSocket(path, query) {
  const url = new URL(address(`ws/${path}`, query), location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

export function retryDelay(failures) {
  return Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** failures) * (0.75 + Math.random() / 2);
}

/**
 * Listens on a socket until the returned function is called, a message of type `end` arrives, or the gateway refuses
 * it. `query` is called for each connection, so that it can say where to resume. A `background` socket does not make
 * a page live. If one with a `heartbeat` falls silent, every socket counts as lost.
 */
export function listen(path, { query = () => ({}), background = false, heartbeat = false, onMessage, onProblem }) {
  const self = {};
  let socket, timer, watchdog;
  let failures = 0;

  function expectMessage() {
    clearTimeout(watchdog);
    if (heartbeat) watchdog = setTimeout(restartAll, SILENCE_MS);
  }

  function connect() {
    socket = openSocket(path, { ...query(), refusal: "message" });
    expectMessage();
    socket.onopen = () => (report(self, background ? null : "live"), expectMessage());
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      [failures, heardAt] = [0, now()];
      expectMessage();
      if (message.type === "end" || message.type === "refusal") stop();
      if (message.type !== "refusal") return onMessage(message);
      const problem = refusal(message.status, message.detail);
      return onProblem?.(problem);
    };
    socket.onclose = ({ code, reason }) => {
      const status = code - PROBLEM_CODES;
      if (status < 400 || status >= 500) return retry();
      stop();
      const problem = refusal(status, reason);
      return onProblem?.(problem);
    };
  }

  function retry() {
    drop();
    report(self, "lost");
    timer = setTimeout(connect, retryDelay(failures++));
  }

  const restart = () => (socket.readyState === WebSocket.OPEN ? retry() : report(self, "lost"));

  function drop() {
    const old = socket;
    clearTimeout(timer);
    clearTimeout(watchdog);
    old.onmessage = old.onclose = null;
    // Browsers log an error when a socket is closed while connecting, so wait until it opens.
    if (old.readyState === WebSocket.CONNECTING) old.onopen = () => old.close();
    else old.close();
  }

  function stop() {
    drop();
    restarts.delete(restart);
    report(self, null);
  }

  restarts.add(restart);
  connect();
  return stop;
}

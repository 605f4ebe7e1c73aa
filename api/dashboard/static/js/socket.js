// WebSockets that reconnect by themselves, and their combined connection state.

import { address, request } from "./http.js";
import { observable } from "./ui.js";

const FIRST_RETRY_MS = 300;
const LONGEST_RETRY_MS = 4000;
const PROBLEM_CODES = 4000;

const sockets = new Map();

/** The state of the page's sockets: "live", "lost", or null on a page without any. */
export const connection = observable(null);

/** The number of reconnections so far. After each one, data that was fetched earlier may be out of date. */
export const recoveries = observable(0);

function report(socket, state) {
  if (state) sockets.set(socket, state);
  else sockets.delete(socket);
  const states = [...sockets.values()];
  const next = states.includes("lost") ? "lost" : states.length ? "live" : null;
  if (connection.get() === "lost" && next === "live") recoveries.set(recoveries.get() + 1);
  connection.set(next);
}

export function openSocket(path, query) {
  const url = new URL(address(`ws/${path}`, query), location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

export function retryDelay(failures) {
  return Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** failures) * (0.75 + Math.random() / 2);
}

/**
 * Listens on a socket until the returned function is called, or a message of type `end` arrives. `query` is called
 * for each connection, so that it can say where to resume. Browsers hide why a socket was refused, so after a
 * failure this requests `probe`, an HTTP route with the same access rules, to find out. A `background` socket
 * does not count towards the page's connection state.
 */
export function listen(path, { query = () => ({}), probe = "status", background = false, onMessage, onProblem }) {
  const self = {};
  const setState = (state) => background || report(self, state);
  let socket, timer, stopped;
  let failures = 0;

  function connect() {
    socket = openSocket(path, query());
    socket.onopen = () => setState("live");
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      failures = 0;
      if (message.type === "end") stop();
      onMessage(message);
    };
    socket.onclose = ({ code, reason }) => {
      const status = code - PROBLEM_CODES;
      if (status > 401 && status < 500) giveUp(new Error(reason));
      else retry();
    };
  }

  function retry() {
    drop();
    setState("lost");
    timer = setTimeout(async () => {
      const problem = await request(probe, { limit: 1 }).then(() => null, (error) => error);
      if (stopped) return;
      if (!problem) connect();
      else if (problem.passing) retry();
      else giveUp(problem);
    }, retryDelay(failures++));
  }

  function giveUp(problem) {
    stop();
    onProblem?.(problem);
  }

  function drop() {
    const old = socket;
    clearTimeout(timer);
    old.onmessage = old.onclose = null;
    // Browsers log an error when a socket is closed while connecting, so wait until it opens.
    if (old.readyState === WebSocket.CONNECTING) old.onopen = () => old.close();
    else old.close();
  }

  // A socket whose network has gone can stay open, and silent, for minutes.
  const onOffline = () => socket.readyState === WebSocket.OPEN && retry();

  function stop() {
    stopped = true;
    drop();
    removeEventListener("offline", onOffline);
    setState(null);
  }

  addEventListener("offline", onOffline);
  connect();
  return stop;
}

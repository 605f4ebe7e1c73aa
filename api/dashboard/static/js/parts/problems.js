// The problems that `rota status` lists, as banners above every page. Their socket is also the gateway's heartbeat.

import { listen } from "../socket.js";
import { html, observable, useEffect } from "../ui.js";
import { Callout, withCode } from "./layout.js";

const SEVERE = ["no_leader", "role_down"];

export const problems = observable([]);

function onMessage(message) {
  if (JSON.stringify(message.problems) !== JSON.stringify(problems.get())) problems.set(message.problems);
}

export function Problems() {
  const shown = problems.use();
  useEffect(() => {
    const stop = listen("problems", { background: true, heartbeat: true, query: () => ({ repeat: true }), onMessage });
    return () => (stop(), problems.set([]));
  }, []);

  return shown.length > 0 && html`<div class="problems" role="alert">
    ${shown.map(({ kind, message }) => html`<${Callout} tone=${SEVERE.includes(kind) ? "bad" : "warn"}>${withCode(message)}<//>`)}
  </div>`;
}

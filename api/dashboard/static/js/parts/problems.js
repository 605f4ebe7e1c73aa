// The problems that `rota status` lists, as banners above every page.

import { listen } from "../socket.js";
import { html, useEffect, useState } from "../ui.js";
import { Callout, withCode } from "./layout.js";

const SEVERE = ["no_leader", "role_down"];

export function Problems() {
  const [problems, setProblems] = useState([]);

  useEffect(() => listen("problems", { background: true, onMessage: (message) => setProblems(message.problems) }), []);

  return problems.length > 0 && html`<div class="problems" role="alert">
    ${problems.map(({ kind, message }) => html`<${Callout} tone=${SEVERE.includes(kind) ? "bad" : "warn"}>${withCode(message)}<//>`)}
  </div>`;
}

// The problems that `rota status` lists, as banners above every page.

import { plain } from "../format.js";
import { get } from "../http.js";
import { html, useEffect, useState } from "../ui.js";
import { Callout } from "./layout.js";

const POLL_MS = 4000;
const SEVERE = ["no_leader", "role_down"];

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));

export function Problems() {
  const [problems, setProblems] = useState([]);

  useEffect(() => {
    const stop = new AbortController();
    let timer;
    async function poll() {
      // A gateway that cannot be reached is shown by the connection's own indicator.
      if (!document.hidden) await get("status", {}, stop.signal).then((status) => setProblems(status.problems ?? []), () => {});
      if (!stop.signal.aborted) timer = setTimeout(poll, POLL_MS);
    }
    poll();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, []);

  return problems.length > 0 && html`<div class="problems" role="alert">
    ${problems.map(({ kind, message }) => html`<${Callout} tone=${SEVERE.includes(kind) ? "bad" : "warn"}>${withCode(plain(message))}<//>`)}
  </div>`;
}

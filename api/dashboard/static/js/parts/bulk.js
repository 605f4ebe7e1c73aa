// A button that sends one command for each of a table's ticked rows.

import { number, plural } from "../format.js";
import { send } from "../http.js";
import { html, useState } from "../ui.js";
import { ask, tell } from "./notices.js";

const MAX_ITEMS = 1000;
const NAMES_SHOWN = 8;
const TOO_MANY = 429;
const RATE_TRIES = 10;

async function sendPatiently({ method = "POST", path, ...rest }) {
  for (let tries = 1; ; tries++) {
    try {
      return await send(method, path, rest);
    } catch (problem) {
      if (problem.status !== TOO_MANY || tries === RATE_TRIES) throw problem;
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

/** `request(item)` is `{method, path, query, body}`. It always asks first, with `detail` and the items' names. */
export function BulkAction({ label, noun, items, nameOf, request, detail = "" }) {
  const [done, setDone] = useState(null);
  if (!items.length) return null;

  async function act() {
    if (done !== null) return;
    if (items.length > MAX_ITEMS) return void tell(`At most ${number(MAX_ITEMS)} rows can be changed at once. Select fewer.`, "bad");
    const names = items.slice(0, NAMES_SHOWN).map(nameOf).join(", ") + (items.length > NAMES_SHOWN ? ` and ${number(items.length - NAMES_SHOWN)} more` : "");
    const verb = `${label} ${plural(items.length, noun)}`;
    if (!(await ask({ title: `${verb}?`, detail: `${names}. ${detail}`, verb }))) return;
    const refused = [];
    for (const [at, item] of items.entries()) {
      setDone(at);
      await sendPatiently(request(item)).catch(({ message }) => refused.push(`${nameOf(item)}: ${message}`));
    }
    setDone(null);
    const outcome = `${label}: done for ${number(items.length - refused.length)} of ${plural(items.length, noun)}.`;
    tell([outcome, ...refused.slice(0, 3)].join(" "), refused.length ? "bad" : "good");
  }

  return html`<button aria-disabled=${done !== null || null} onClick=${act}>${label}${done !== null && ` (${done} of ${items.length})`}</button>`;
}

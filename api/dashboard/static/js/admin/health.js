// The findings of `rota doctor`, as this gateway makes them, worst first.

import { useAnswer } from "../feeds/feed.js";
import { clockTime, plural } from "../format.js";
import { Icon } from "../parts/icon.js";
import { Card, Pending, withCode } from "../parts/layout.js";
import { groupBy, some, toNode } from "../parts/why.js";
import { html, useState } from "../ui.js";

/** For each severity, worst first: the state whose colour it takes, its icon and its label. */
const SEVERITIES = {
  error: ["failed", "failed", "Error"],
  warning: ["unreachable", "warning", "Warning"],
  unknown: ["paused", "unknown", "Unknown"],
  ok: ["succeeded", "succeeded", "OK"],
  skipped: ["skipped", "skipped", "Skipped"],
};

/** `findings` differ only in their check. */
function Finding({ findings }) {
  const [{ severity, message, fix, nodes }] = findings;
  const [state, icon, label] = SEVERITIES[severity];
  return html`<div class="finding" role="listitem">
    <span class="state" data-state=${state}><${Icon} name=${icon} /><span>${label}</span></span>
    <b class="sentence">${findings.map(({ check }) => check).join(", ")}</b>
    <div>
      <p>${withCode(message)}</p>
      ${fix && html`<p class="quiet">${withCode(fix)}</p>`}
      ${nodes.length > 0 && html`<p class="quiet">See ${some(nodes.map((name) => ({ name })), toNode)}</p>`}
    </div>
  </div>`;
}

function summary({ findings, time }) {
  const counts = ["error", "warning"].map((severity) => [findings.filter((each) => each.severity === severity).length, severity]);
  const found = counts.filter(([count]) => count).map(([count, noun]) => plural(count, noun));
  return `${found.join(" and ") || "Nothing wrong found"} at ${clockTime(time)}`;
}

export function Health() {
  const [asked, setAsked] = useState({ count: 0 });
  const { data, problem } = useAnswer("doctor", {}, asked.count);
  const busy = !problem && data === asked.before;
  const again = html`<button aria-disabled=${busy || null} onClick=${() => setAsked({ count: asked.count + 1, before: data })}>
    <${Icon} name="retry" />Check again
  </button>`;
  const ordered = Object.keys(SEVERITIES).flatMap((severity) => data?.findings.filter((each) => each.severity === severity) ?? []);
  return html`<${Card} title="Findings" hint=${data && summary(data)} tools=${again} flush>
    ${data ? html`
      <div role="list">${groupBy(ordered, ({ message }) => message).map(([key, findings]) => html`<${Finding} key=${key} findings=${findings} />`)}</div>
      <div class="notes"><p><code>rota doctor</code> also checks the other gateways, and your own machine.</p></div>`
      : html`<${Pending} problem=${problem} />`}
  <//>`;
}

// What a finished job used of what it asked for, and what to ask for next time.

import { amount, bytes, duration, number, percent } from "../format.js";
import { html } from "../ui.js";
import { Card, Facts } from "./layout.js";

const KINDS = [["cpus", "CPUs, on average", number], ["memory", "Memory, at its peak", bytes], ["gpus", "GPUs, on average", number], ["time", "Time", duration]];

function words({ requested, used, suggested }, format) {
  const asked = format === number ? amount : format;
  if (used == null) return requested ? `Not measured; it asked for ${asked(requested)}` : null;
  return html`${format(used)}${requested > 0 && ` of ${asked(requested)} (${percent(used / requested)})`}${suggested != null && html`. Next time: <b>${asked(suggested)}</b>`}`;
}

export function Efficiency({ efficiency }) {
  const items = KINDS.map(([key, label, format]) => efficiency[key] && [label, words(efficiency[key], format)]);
  return html`<${Card} title="Efficiency"><div class="efficiency"><${Facts} items=${items} /></div><//>`;
}

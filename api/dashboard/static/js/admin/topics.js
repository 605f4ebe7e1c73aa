// `rota topics`, and the journal's latest seal.

import { useCurrent } from "../feeds/events.js";
import { useAnswer } from "../feeds/feed.js";
import { bytes, dateTime, duration, number, tenths } from "../format.js";
import { Icon } from "../parts/icon.js";
import { Card, Command, Name, Pending } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { html, useState } from "../ui.js";

const SEALS = { type: "journal.sealed" };

const kept = ({ compacted, retention, retention_size: size }) => (
  compacted ? "compacted" : [retention && duration(retention), size && bytes(size)].filter(Boolean).join(" or ") || "for good");
const lags = ({ readers }) => readers.map(({ name, behind, unit }) => `${name} ${behind == null ? "unknown" : `${number(behind)} ${unit}`}`).join(", ");

const COLUMNS = [
  { label: "Topic", px: 150, grow: 2, cell: ({ name }) => html`<${Name} text=${name} code />`, value: ({ name }) => name },
  { label: "Size", header: "Bytes", px: 76, right: true, cell: ({ size }) => bytes(size), value: ({ size }) => size },
  { label: "Records", px: 96, right: true, wide: true, cell: ({ records }) => number(records), value: ({ records }) => records },
  { label: "A second", px: 80, right: true, cell: ({ records_per_second: rate }) => tenths(rate), value: ({ records_per_second: rate }) => rate },
  { label: "Kept", px: 110, grow: 1, wide: true, cell: (topic) => html`<span>${kept(topic)}</span>`, value: kept },
  { label: "In sync", px: 72, right: true, wide: true, cell: ({ in_sync: some, replicas }) => `${some} of ${replicas}`, value: ({ in_sync: some }) => some },
  { label: "Readers are behind by", px: 240, grow: 4, wide: true, cell: (topic) => html`<span class="quiet" title=${lags(topic)}>${lags(topic)}</span>`, value: lags },
];

export function Topics() {
  const [version, setVersion] = useState(0);
  const { data, problem } = useAnswer("topics", {}, version);
  return html`<${Card} title="Topics" tools=${html`<button onClick=${() => setVersion(version + 1)}><${Icon} name="retry" />Measure again</button>`} flush>
    ${data ? html`<${Table} label="Topics" noun="topic" columns=${COLUMNS} items=${data} rowHeight=${32} />` : html`<${Pending} problem=${problem} />`}
  <//>`;
}

export function Seal() {
  const { data, problem } = useCurrent("events", SEALS, null, { ...SEALS, order: "desc", limit: 1 });
  const [event] = data ?? [];
  return html`<${Card} title="Latest seal" hint=${event && `Of ${number(event.data.position)} facts, at ${dateTime(event.time)}`} flush>
    ${!data ? html`<${Pending} problem=${problem} />`
      : event ? html`<div class="notes"><${Command} text=${event.data.seal} label="Copy the seal" /><p>Keep it outside the cluster, for <code>rota audit --seal</code>.</p></div>`
      : html`<p class="none">The journal has not been sealed yet.</p>`}
  <//>`;
}

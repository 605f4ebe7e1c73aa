// `rota du`, and for admins `rota gc`, which is always shown as a dry run first.

import { useAnswer } from "../feeds/feed.js";
import { bytes, number, plain, plural } from "../format.js";
import { post } from "../http.js";
import { Action } from "../parts/actions.js";
import { SelectFilter } from "../parts/fields.js";
import { Icon } from "../parts/icon.js";
import { Card, Pending, Stat, withCode } from "../parts/layout.js";
import { Meter, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { nodeLink, route } from "../route.js";
import { isAdmin, isLimited } from "../session.js";
import { html, useState } from "../ui.js";
import { Form } from "./form.js";

const KINDS = ["Outputs", "Code", "Environments", "Blobs", "Logs", "Journal", "Other"].map((label) => [label, label.toLowerCase()]);
const GROUPINGS = ["place", "user", "project", "node"].map((by) => [by, `By ${by}`]);
const AGES = [["30", "30 days"], ["7", "A week"], ["1", "A day"], ["0", "Any time"]];
const DAY_SECONDS = 86_400;

const Notes = ({ notes }) => notes.length > 0 && html`<div class="notes">${notes.map((note) => html`<p>${withCode(note)}</p>`)}</div>`;

function Breakdown({ by, rows, total, notes }) {
  function name(row) {
    if (!row.name) return html`<span class="quiet">no ${by}</span>`;
    if (by === "node") return html`<a href=${nodeLink(row.name)}>${row.name}</a>`;
    return by === "user" ? html`<${User} name=${row.name} />` : html`<span>${plain(row.name)}</span>`;
  }

  const size = (amount) => html`<span class=${amount ? null : "quiet"}>${bytes(amount)}</span>`;
  const columns = [
    { label: by[0].toUpperCase() + by.slice(1), px: 120, grow: 1, cell: name, value: (row) => row.name },
    { label: "Total", px: 80, right: true, cell: (row) => html`<b>${bytes(row.total)}</b>`, header: "Total bytes", value: (row) => row.total },
    { label: "", px: 60, grow: 1, cell: (row) => html`<${Meter} used=${row.total} whole=${total.total} />` },
    ...KINDS.map(([label, key]) => ({ label, px: 100, right: true, wide: true, cell: (row) => size(row[key]), value: (row) => row[key] })),
  ];
  return html`<${Table} label=${`Disk by ${by}`} noun=${by} columns=${columns} items=${rows} size="medium" /><${Notes} notes=${notes} />`;
}

const FREED_COLUMNS = [
  { label: "What", px: 160, grow: 1, cell: ({ what }) => html`<span class="sentence" title=${what}>${plain(what)}</span>`, value: ({ what }) => what },
  { label: "Count", px: 70, right: true, cell: ({ count }) => number(count), value: ({ count }) => count },
  { label: "Size", px: 80, right: true, cell: ({ size }) => bytes(size), header: "Bytes", value: ({ size }) => size },
];

function Collection({ onCollected }) {
  const [last, setLast] = useState(null);

  async function preview({ days }) {
    setLast(null);
    const request = { older_than: days * DAY_SECONDS };
    setLast({ request, ...(await (await post("storage/gc", { ...request, dry_run: true })).json()) });
  }

  function done(collected) {
    setLast(collected);
    onCollected();
  }

  const expiring = last?.expired.length > 0 ? ` That includes expired outputs of ${plural(last.expired.length, "experiment")}.` : "";
  const question = last && { title: `Delete ${bytes(last.size)}?`, detail: `This cannot be undone.${expiring}`, verb: "Delete" };
  const freed = last?.freed.filter(({ size, count }) => size || count) ?? [];
  const isEmpty = !freed.length && !last?.expired.length;
  const outcome = isEmpty ? "There is nothing to delete." : `${bytes(last.size)} ${last.dry_run ? "can be" : "was"} freed.${expiring}`;
  return html`<${Card} title="Garbage collection" hint="Deletes what nothing needs, and outputs past their keep" flush>
    <${Form} label="Garbage collection" fields=${() => [{ name: "days", label: "Unused for", options: AGES }]} initial=${{ days: "30" }}
      verb="Dry run" submit=${preview} />
    ${last && html`
      ${freed.length > 0 && html`<${Table} label="Garbage" columns=${FREED_COLUMNS} items=${freed} rowHeight=${32} />`}
      <div class="toolbar outcome">
        <b role="status">${outcome}</b>
        ${last.dry_run && !isEmpty && html`<${Action} label="Collect" icon="cancelled" path="storage/gc" body=${last.request} question=${question} done=${done} />`}
      </div>
      <${Notes} notes=${last.notes} />`}
  <//>`;
}

export function Disk() {
  const [version, setVersion] = useState(0);
  const measure = () => setVersion((before) => before + 1);
  const { data, problem } = useAnswer("storage", { by: route.use().query.by }, version);
  const tools = html`
    <${SelectFilter} name="by" label="Grouping" options=${GROUPINGS} />
    <button onClick=${measure}><${Icon} name="retry" />Measure again</button>`;
  return html`
    ${data && html`<div class="stats card">${KINDS.map(([label, key]) => html`<${Stat} label=${label} value=${bytes(data.total[key])} />`)}</div>`}
    <${Card} title="Disk space" hint=${data && `${bytes(data.total.total)}${isLimited() ? ", of your projects only" : ""}`} tools=${tools} flush>
      ${data ? html`<${Breakdown} ...${data} />` : html`<${Pending} problem=${problem} />`}
    <//>
    ${isAdmin() && html`<${Collection} key="collection" onCollected=${measure} />`}`;
}

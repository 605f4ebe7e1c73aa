// Where a job's result came from, and what differs between two runs. Both are fetched only when they are opened.

import { useAnswer } from "../feeds/feed.js";
import { plain, UNKNOWN } from "../format.js";
import { pathOf } from "../http.js";
import { refLink } from "../route.js";
import { html, useState } from "../ui.js";
import { Facts, Name, Pending, TextLines, withCode } from "./layout.js";
import { Table } from "./table.js";

const MAX_RANKS = 8;

function Disclosure({ title, children }) {
  const [isOpen, setOpen] = useState(false);
  return html`<details class="card flush disclosure" onToggle=${({ target }) => setOpen(target.open)}><summary>${title}</summary>${isOpen && children}</details>`;
}

const code = (text) => text && html`<code>${plain(text)}</code>`;
const distinct = (values) => code([...new Set(values.filter(Boolean))].join("\n"));
const Notes = ({ notes }) => notes.length > 0 && html`<div class="notes">${notes.map((note) => html`<p>${withCode(note)}</p>`)}</div>`;

function Origin({ job, attempt }) {
  const { data, problem } = useAnswer(`${pathOf(job.id)}/provenance`, {}, attempt?.ended_at);
  if (!data) return html`<${Pending} problem=${problem} />`;
  const { hash, folder, git_commit: commit, git_dirty: isDirty } = data.code;
  const [own] = data.jobs;
  const ranks = own?.attempts.find(({ number }) => number === attempt?.number)?.ranks.slice(0, MAX_RANKS) ?? [];
  return html`<div class="details"><${Facts} items=${[
    ["Shipped code", code(hash) ?? "None"],
    ["Folder", code(folder)],
    ["Git commit", code(commit && `${commit}${isDirty ? ", with changes" : ""}`)],
    ["Rerun of", data.rerun_of && html`<a href=${refLink(data.rerun_of)}>${data.rerun_of}</a>`],
    ["Image", distinct([own?.image, ...ranks.map((rank) => rank.image_digest ?? rank.image_id)])],
    ["Environment", distinct([own?.environment, ...ranks.map((rank) => rank.environment_hash)])],
    ["GPUs", distinct(ranks.flatMap(({ node, gpus }) => gpus.map(({ index, model, driver }) => [`${node}/${index}`, model, driver && `driver ${driver}`].filter(Boolean).join(", "))))],
    data.sources.length > 0 && ["Made from", data.sources.map(({ ref, name }) => html`<div><a href=${refLink(ref)}>${ref}</a> ${plain(name)}</div>`)],
  ]} /></div><${Notes} notes=${data.notes} />`;
}

export const Provenance = (props) => html`<${Disclosure} title="Provenance"><${Origin} ...${props} /><//>`;

function Changes({ a, b }) {
  const { data, problem } = useAnswer("diff", { a, b });
  if (!data) return html`<${Pending} problem=${problem} />`;
  const side = (label, key) => ({ label, px: 100, grow: 2, cell: (change) => html`<${Name} text=${change[key] ?? UNKNOWN} code />`, value: (change) => change[key] });
  return html`
    <${Table} label="Differences" noun="difference" columns=${[side("What", "path"), side(a, "a"), side(b, "b")]} items=${data.changes} rowHeight=${28} size="short"
      empty=${html`<p class="none">No setting or result differs.</p>`} />
    ${data.files.map(({ path, change, patch, note }) => html`
      <div class="toolbar outcome">${code(path)}<span class="quiet">${change}${note && `: ${plain(note)}`}</span></div>
      ${patch && html`<${TextLines} label=${`Changes to ${path}`} text=${patch} />`}`)}
    <${Notes} notes=${data.notes} />`;
}

export const Diff = ({ a, b }) => html`<${Disclosure} title=${`All that differs between ${a} and ${b}, with their code`}><${Changes} a=${a} b=${b} /><//>`;

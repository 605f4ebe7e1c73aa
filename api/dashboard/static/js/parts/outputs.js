// The files that a job wrote: their list, downloads, and a preview of one. HTML and SVG are shown only as text.

import { useAnswer } from "../feeds/feed.js";
import { bytes, number, plain, plural } from "../format.js";
import { address, getText, pathOf } from "../http.js";
import { link, route, setQuery } from "../route.js";
import { readRows } from "../spreadsheet.js";
import { html, useEffect, useMemo, useRef, useState } from "../ui.js";
import { Icon } from "./icon.js";
import { Callout, Card, Name, Pending, TextLines, withCode } from "./layout.js";
import { Table } from "./table.js";

const TEXT_BYTES = 256 * 1024;
const IMAGE_BYTES = 20 * 2 ** 20;
const MAX_COLUMNS = 40;
const IMAGE = /\.(png|jpe?g|gif|webp)$/i;
const TABLE = /\.([ct])sv$/i;

function Rows({ file, text, isCut }) {
  const [names = [], ...rows] = useMemo(() => {
    const found = readRows(text, /\.tsv$/i.test(file.path) ? "\t" : ",");
    return isCut ? found.slice(0, -1) : found;
  }, [text]);
  const columns = names.slice(0, MAX_COLUMNS).map((name, at) => (
    { label: plain(name), px: 110, grow: 1, cell: (row) => html`<span title=${row[at]}>${plain(row[at] ?? "")}</span>`, value: (row) => row[at] }));
  const count = `${isCut ? "The first " : ""}${plural(rows.length, "row")}${names.length > MAX_COLUMNS ? `, and ${MAX_COLUMNS} of ${number(names.length)} columns` : ""}`;
  return html`<${Table} label=${file.path} columns=${columns} items=${rows} count=${count} rowHeight=${28} size="short" empty=${html`<p class="none">It has no rows.</p>`} />`;
}

function Content({ path, query, file }) {
  const isImage = IMAGE.test(file.path);
  const [isBroken, setBroken] = useState(false);
  const { data: text, problem } = useAnswer(isImage || !file.size ? null : path, { ...query, head: TEXT_BYTES }, file.size, getText);
  const none = (words) => html`<p class="none">${words}</p>`;
  if (!file.size) return none("It is empty.");
  if (isImage && file.size > IMAGE_BYTES) return none(`Images over ${bytes(IMAGE_BYTES)} are not shown here. Download it.`);
  if (isBroken) return none("It could not be shown as an image. Download it.");
  if (isImage) return html`<div class="picture"><img src=${address(path, query)} alt=${file.path} onError=${() => setBroken(true)} /></div>`;
  if (text === undefined) return html`<${Pending} problem=${problem} />`;
  if (text.includes("\0")) return none("It is not text, a table or an image. Download it.");
  const isCut = file.size > TEXT_BYTES;
  return html`
    ${TABLE.test(file.path) ? html`<${Rows} file=${file} text=${text} isCut=${isCut} />` : html`<${TextLines} label="Content" text=${text} />`}
    ${isCut && html`<div class="notes">Only the first ${bytes(TEXT_BYTES)} of ${bytes(file.size)} are shown.</div>`}`;
}

function Preview(props) {
  const { file } = props;
  const section = useRef();
  useEffect(() => section.current.scrollIntoView({ block: "nearest" }), []);
  return html`<section class="preview" aria-label="Preview" ref=${section}>
    <div class="toolbar"><h3><code>${plain(file.path)}</code></h3><button class="push" onClick=${() => setQuery({ file: null, on: null })}>Close</button></div>
    <${Content} ...${props} />
  </section>`;
}

/** A running job's files are listed only on request, since each listing is work for its node. */
export function Outputs({ job, attempt }) {
  const { parts, query } = route.use();
  const [asked, setAsked] = useState(query.file ? 1 : 0);
  const base = pathOf(job.id);
  const which = { attempt: attempt === job.attempts.at(-1) ? null : attempt.number };
  const isWanted = Boolean(attempt.ended_at || asked);
  const { data, problem } = useAnswer(isWanted ? `${base}/files` : null, which, `${asked} ${attempt.ended_at}`);
  const isGang = new Set(attempt.ranks.map(({ node }) => node)).size > 1;
  const queryOf = ({ path, node }) => ({ ...which, path, node: isGang ? node : null });
  const open = data?.files.find(({ path, node }) => path === query.file && (!query.on || node === query.on));

  const name = ({ path, node }) => html`<${Name} text=${path} href=${link(parts, { ...query, file: path, on: isGang ? node : null })} />`;
  const download = (file) => html`<a class="button square bare" aria-label=${`Save ${file.path}`} title="Download" download href=${address(`${base}/file`, queryOf(file))}>
    <${Icon} name="download" />
  </a>`;
  const columns = [
    { label: "Path", px: 140, grow: 1, cell: name, value: ({ path }) => path },
    isGang && { label: "Node", px: 110, cell: ({ node }) => html`<span>${node}</span>`, value: ({ node }) => node },
    { label: "Size", header: "Bytes", px: 76, right: true, cell: ({ size }) => bytes(size), value: ({ size }) => size },
    { label: "", px: 44, right: true, cell: download },
  ];
  const tools = html`
    ${(!attempt.ended_at || data?.missing.length > 0) && html`<button onClick=${() => setAsked(asked + 1)}><${Icon} name="retry" />${isWanted ? "List again" : "List them"}</button>`}
    ${data?.count > 0 && !data.missing.length && html`<a class="button" download href=${address(`${base}/files.zip`, which)}><${Icon} name="download" />Save all</a>`}`;
  const count = data && `${data.count > data.files.length ? `${number(data.files.length)} of ` : ""}${plural(data.count, "file")}, ${bytes(data.size)}`;
  return html`<${Card} title="Files" hint=${!attempt.ended_at && "It may still be writing them"} tools=${tools} flush>
    ${isWanted && !data && html`<${Pending} problem=${problem} />`}
    ${data?.missing.map((text) => html`<${Callout}>${withCode(text)}<//>`)}
    ${data && html`<${Table} label="Written files" columns=${columns} items=${data.files} count=${count} rowHeight=${32} size="short"
      empty=${!data.missing.length && html`<p class="none">It wrote nothing to <code>$ROTA_OUTPUT_DIR</code>.</p>`} />`}
    ${open && html`<${Preview} key=${`${open.node} ${open.path}`} path=${`${base}/file`} query=${queryOf(open)} file=${open} />`}
  <//>`;
}

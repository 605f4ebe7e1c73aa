// A table on a virtual list, with what every table has: a count of its rows, CSV, copying, and rows to tick.

import { number, plural } from "../format.js";
import { copyWith, downloadCsv, putOnClipboard } from "../spreadsheet.js";
import { html, narrow, observable, useMemo, useState } from "../ui.js";
import { Icon } from "./icon.js";
import { tell } from "./notices.js";
import { Virtual } from "./virtual.js";

const headersOf = (columns) => columns.filter(({ value }) => value).map(({ label, header }) => header ?? label);
const valuesOf = (columns, item) => columns.filter(({ value }) => value).map(({ value }) => value(item));

/** Buttons that save or copy every row. `all` fetches the rows of a list that is loaded in pages, as `{items, cut}`. */
export function Export({ label, columns, items, all }) {
  const [busy, setBusy] = useState(false);

  const withRows = (use) => async () => {
    setBusy(true);
    try {
      const found = all ? await all() : { items };
      use([headersOf(columns), ...found.items.map((item) => valuesOf(columns, item))]);
      if (found.cut) tell(`Only the first ${plural(found.items.length, "row")} are in it. Narrow the filters for the rest.`, "bad");
    } catch (problem) {
      tell(problem.message, "bad");
    }
    setBusy(false);
  };

  function copy(rows) {
    if (!copyWith((event) => putOnClipboard(event, rows))) throw new Error("The browser would not copy it. Use CSV.");
    tell(`Copied ${plural(rows.length - 1, "row")}.`);
  }

  return html`<span class="export">
    <button class="bare" aria-disabled=${busy || null} title="Copy all rows, for a spreadsheet" onClick=${withRows(copy)}><${Icon} name="copy" />Copy</button>
    <button class="bare" aria-disabled=${busy || null} title="Download all rows" onClick=${withRows((rows) => downloadCsv(label, rows))}><${Icon} name="download" />CSV</button>
  </span>`;
}

/**
 * The ticks of a list. `ticks` is `{idOf, nameOf, actions(items, ids), store}`, or false for none. A `store` keeps the
 * ids beyond the list's life. Actions apply only to ticked items that the list shows.
 */
export function useTicks(ticks, items) {
  const own = useMemo(() => observable(new Set()), []);
  const store = ticks?.store ?? own;
  const ids = store.use();
  if (!ticks) return { one: () => null };
  const { idOf, nameOf = idOf, actions } = ticks;
  const ticked = ids.size ? items.filter((item) => ids.has(idOf(item))) : [];

  function box(label, some, checked) {
    const onChange = ({ target }) => {
      const next = new Set(store.get());
      some.forEach((item) => next[target.checked ? "add" : "delete"](idOf(item)));
      store.set(next);
    };
    return html`<input type="checkbox" aria-label=${label} checked=${checked} onChange=${onChange} />`;
  }

  const count = ticks.store ? ids.size : ticked.length;
  return {
    one: (item) => box(`Select ${nameOf(item)}`, [item], ids.has(idOf(item))),
    all: box("Select all", items, ticked.length > 0 && ticked.length === items.length),
    bar: count > 0 && html`<span class="ticked" role="group" aria-label="Selected rows">
      <b>${number(count)} selected${count > ticked.length && `, ${number(count - ticked.length)} not listed here`}</b>
      ${actions(ticked, [...ids])}
      <button class="bare" onClick=${() => store.set(new Set())}>Clear</button>
    </span>`,
  };
}

function HeaderCell({ column, sort, onSort, children }) {
  const { label, key, right } = column;
  const order = key && sort?.key === key ? (sort.descending ? "descending" : "ascending") : null;
  const icon = order && html`<${Icon} name=${sort.descending ? "down" : "up"} />`;
  return html`<div role="columnheader" class=${right ? "right" : null} aria-sort=${order} title=${label}>
    ${children}
    ${key ? html`<button onClick=${() => onSort({ key, descending: order === "ascending" })}><span>${label}</span>${icon}</button>` : label}
  </div>`;
}

/**
 * A column is `{label, cell(item), value(item), header, px, grow, right, key, wide}`. `value` is what a spreadsheet gets,
 * under `header` if that names a unit; a column may have either or both of `cell` and `value`. `px` is its least width,
 * a `key` makes it sortable, and a `wide` one is left out on a phone. `noun` is what a row is, and `count` replaces the
 * whole count of rows.
 */
export function Table({ label, columns: given, items, keyOf, rowHeight = 36, sort, onSort, size = "", noun = "row", count, all, ticks, ...rest }) {
  const onPhone = narrow.use();
  const boxes = useTicks(ticks, items);
  const columns = given.filter(Boolean);
  const shown = columns.filter(({ cell, wide }) => cell && !(onPhone && wide));
  const widths = shown.map(({ px }, at) => px + (ticks && !at ? 22 : 0));
  const tracks = shown.map(({ grow }, at) => (grow ? `minmax(${widths[at]}px, ${grow}fr)` : `${widths[at]}px`));
  const minWidth = `${widths.reduce((width, px) => width + px, 16)}px`;
  const style = { gridTemplateColumns: tracks.join(" "), minWidth };
  const header = html`<div role="row" class="row header" aria-rowindex="1" style=${style}>
    ${shown.map((column, at) => html`<${HeaderCell} column=${column} sort=${sort} onSort=${onSort}>${!at && boxes.all}<//>`)}
  </div>`;
  const row = (index) => html`<div role="row" class="row" key=${keyOf?.(items[index]) ?? index} aria-rowindex=${index + 2} style=${style}>
    ${shown.map(({ cell, right }, at) => html`<div role="cell" class=${right ? "right" : null}>${!at && boxes.one(items[index])}${cell(items[index])}</div>`)}
  </div>`;

  // Left to the browser, a selection of several cells would be copied as one line for each.
  function onCopy(event) {
    const selection = getSelection();
    const touched = (role) => [...event.currentTarget.querySelectorAll(role)].filter((each) => selection.containsNode(each, true));
    if (touched("[role=cell], [role=columnheader]").length < 2) return;
    const indices = touched("[role=row]").map((each) => each.ariaRowIndex - 2).sort((a, b) => a - b);
    putOnClipboard(event, indices.map((index) => (index < 0 ? headersOf(columns) : valuesOf(columns, items[index]))));
  }

  const isPaged = Boolean(rest.onEnd);
  return html`
    <${Virtual} ...${rest} class=${`table ${size}`} role="table" aria-label=${label} aria-rowcount=${items.length ? items.length + 1 : null}
      count=${items.length} rowHeight=${rowHeight} row=${row} header=${header} minWidth=${minWidth} onCopy=${onCopy} />
    ${(items.length > 0 || boxes.bar) && html`<div class="table-foot">
      <span class="quiet count">${count ?? `${isPaged ? "More than " : ""}${plural(items.length, noun)}`}</span>
      ${boxes.bar}
      <${Export} label=${label} columns=${columns} items=${items} all=${isPaged && all} />
    </div>`}`;
}

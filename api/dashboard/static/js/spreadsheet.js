// Rows of values as CSV, on the clipboard, and from CSV.

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const FORMULA = /^\s*[=+\-@]|^[\t\r]/;

/** A value as text. A leading apostrophe makes a spreadsheet show what looks like a formula, and not run it. */
function textOf(value) {
  const text = String(value ?? "");
  return FORMULA.test(text) && !NUMBER.test(text) ? `'${text}` : text;
}

function delimited(rows, delimiter) {
  const field = (text) => (/["\r\n,;\t]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return rows.map((row) => `${row.map((value) => field(textOf(value))).join(delimiter)}\r\n`);
}

export function downloadCsv(name, rows) {
  // Excel reads UTF-8 only after a byte-order mark.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...delimited(rows, ",")], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `${name.toLowerCase().replace(/\W+/g, "-")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Answers a `copy` event with the rows, as tab-separated text and as an HTML table. */
export function putOnClipboard(event, rows) {
  const cell = (value) => `<td>${textOf(value).replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)}</td>`;
  event.clipboardData.setData("text/plain", delimited(rows, "\t").join(""));
  event.clipboardData.setData("text/html", `<table>${rows.map((row) => `<tr>${row.map(cell).join("")}</tr>`).join("")}</table>`);
  event.preventDefault();
}

/** Runs `fill` on a new `copy` event, and returns whether the browser allowed it. `navigator.clipboard` needs HTTPS. */
export function copyWith(fill) {
  const onCopy = (event) => (event.stopPropagation(), fill(event));
  addEventListener("copy", onCopy, true);
  const copied = document.execCommand("copy");
  removeEventListener("copy", onCopy, true);
  return copied;
}

/** The rows of CSV text, or with another delimiter of its relatives. */
export function readRows(text, delimiter) {
  const fields = new RegExp(`(?:"((?:[^"]|"")*)"|([^${delimiter}\\r\\n]*))(${delimiter}|\\r?\\n|\\r|$)`, "gy");
  const rows = [[]];
  for (const [, quoted, bare, end] of text.matchAll(fields)) {
    rows.at(-1).push(quoted?.replaceAll('""', '"') ?? bare);
    if (!end) break;
    if (end !== delimiter) rows.push([]);
  }
  return rows.filter((row) => row.some(Boolean));
}

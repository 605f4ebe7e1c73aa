// The card with the Python stacks of a running job, where identical ones are grouped.

import { clockTime, plain, plural } from "../format.js";
import { pathOf, post } from "../http.js";
import { html, useEffect, useState } from "../ui.js";
import { Callout, Card, Pending } from "./layout.js";
import { some } from "./why.js";

const distinct = (names) => some([...new Set(names)], plain);

/** "Rank 2 on gpu-1", or "Ranks 0–1, 3 on gpu-1, gpu-2". The items are in order of rank. */
function where(items) {
  const ranks = [...new Set(items.map(({ rank }) => rank))];
  const [firsts, lasts] = [-1, 1].map((step) => ranks.filter((rank, at) => ranks[at + step] !== rank + step));
  const spans = firsts.map((first, at) => (first === lasts[at] ? first : `${first}–${lasts[at]}`));
  return html`${ranks.length > 1 ? "Ranks" : "Rank"} ${spans.join(", ")} on ${distinct(items.map(({ node }) => node))}`;
}

function Stack({ frames, threads }) {
  const names = distinct(threads.map(({ name, main }) => name || (main ? "MainThread" : "unnamed")));
  const which = threads.length === 1 ? `process ${threads[0].pid}` : plural(threads.length, "thread");
  return html`<details class="call-stack" open=${threads.some(({ main }) => main)}>
    <summary><strong>${where(threads)}</strong> <span class="quiet">${names}, ${which}</span></summary>
    ${frames.map((frame) => html`<div><code>${plain(frame.function)}</code> <code class="quiet">${plain(frame.file)}:${frame.line}</code></div>`)}
  </details>`;
}

export function StacksCard({ job, onClose }) {
  const [{ data, problem, readAt }, setAnswer] = useState({});
  useEffect(() => {
    const reading = new AbortController();
    post(`${pathOf(job.id)}/stack`, {}, reading.signal)
      .then((response) => response.json())
      .then((data) => setAnswer({ data, readAt: new Date().toISOString() }), (problem) => setAnswer({ problem }));
    return () => reading.abort();
  }, []);
  const messages = [...new Set(data?.problems.map(({ message }) => message))];
  return html`<${Card} title="Stacks" hint=${readAt && `at ${clockTime(readAt)}, innermost call first`} tools=${html`<button onClick=${onClose}>Close</button>`}>
    ${data ? data.stacks.map((stack) => html`<${Stack} ...${stack} />`) : html`<${Pending} problem=${problem} />`}
    ${messages.map((text) => html`<${Callout}>${where(data.problems.filter(({ message }) => message === text))}: ${plain(text)}<//>`)}
  <//>`;
}

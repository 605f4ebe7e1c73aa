// The log of one rank: follow, search and download.

import { useLog } from "../feeds/log.js";
import { number } from "../format.js";
import { address, pathOf } from "../http.js";
import { SearchBox } from "../parts/fields.js";
import { Icon } from "../parts/icon.js";
import { Virtual } from "../parts/virtual.js";
import { html, useLayoutEffect, useRef, useState } from "../ui.js";
import { spansOf } from "./ansi.js";

const LINE_PX = 19;

/** The spans, split where matches of the search `words` begin and end. A match may cross a change of colour. */
function marked(spans, words) {
  const text = spans.map((span) => span.text).join("").toLowerCase();
  const hit = new Uint8Array(text.length);
  for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + words.length)) {
    hit.fill(1, at, at + words.length);
  }
  let offset = 0;
  return spans.flatMap((span) => {
    const pieces = [];
    for (const character of span.text) {
      if (pieces.at(-1)?.hit === hit[offset] && pieces.length) pieces.at(-1).text += character;
      else pieces.push({ style: span.style, text: character, hit: hit[offset] });
      offset += character.length;
    }
    return pieces;
  });
}

function Line({ text, label, words, current }) {
  const spans = words ? marked(spansOf(text), words.toLowerCase()) : spansOf(text);
  return html`<div class="line" data-line=${label} aria-current=${current || null}>
    ${spans.map(({ text, style, hit }) => {
      return hit ? html`<mark>${text}</mark>` : style ? html`<span style=${style}>${text}</span>` : text;
    })}
  </div>`;
}

export function LogView({ job, attempt, rank, at, children }) {
  const [whole, setWhole] = useState(false);
  const [following, setFollowing] = useState(true);
  const [words, setWords] = useState("");
  const [chosen, setChosen] = useState(0);
  const list = useRef();
  const { data, problem } = useLog(job, attempt, rank, whole, at);
  const lines = data?.lines;
  const count = lines?.length ?? 0;
  const dropped = lines?.dropped ?? 0;
  const matches = words && lines ? lines.find(words) : [];
  const place = Math.min(chosen, matches.length - 1);
  const current = matches[place];

  useLayoutEffect(() => {
    if (current != null) list.current.show(current - dropped);
  }, [current, words, lines]);

  function search(text) {
    if (text && lines?.partial) setWhole(true);
    if (text) setFollowing(false);
    setWords(text);
    setChosen(0);
  }

  function step(by) {
    setFollowing(false);
    if (matches.length) setChosen((place + by + matches.length) % matches.length);
  }

  function row(index) {
    const line = dropped + index;
    const label = lines.partial && !data.whole ? null : line + 1;
    return html`<${Line} key=${line} text=${lines.at(line)} label=${label} words=${words} current=${line === current} />`;
  }

  const nothing = at ? "It had printed nothing by then." : "It printed nothing.";
  const file = `${job.replace("/", "-")}.${attempt}.${rank}.log`;
  return html`
    <div class="toolbar">
      ${children}
      <${SearchBox} label="Search the log" value=${words} onChange=${search} onEnter=${(back) => step(back ? -1 : 1)} />
      ${words && html`
        <span class="quiet" role="status">${matches.length ? `${number(place + 1)} of ${number(matches.length)}` : "No match"}</span>
        <button class="square" aria-label="Previous match" onClick=${() => step(-1)}><${Icon} name="up" /></button>
        <button class="square" aria-label="Next match" onClick=${() => step(1)}><${Icon} name="down" /></button>`}
      <span class="quiet push log-count">${lines?.partial ? "Last " : ""}${number(count)} lines</span>
      ${lines?.partial && !whole && html`<button onClick=${() => setWhole(true)}>Load all</button>`}
      <button aria-pressed=${following} onClick=${() => setFollowing(!following)}><${Icon} name="follow" />Follow</button>
      <a class="button" aria-label="Download" download=${file} href=${address(`${pathOf(job)}/logs`, { attempt, rank, at })}>
        <${Icon} name="download" /><span class="wide">Download</span>
      </a>
    </div>
    <${Virtual} key=${`${attempt} ${rank}`} class="log" role="log" aria-live="off" aria-label="Lines" handle=${list}
      count=${count} rowHeight=${LINE_PX} row=${row} shifted=${dropped} minWidth=${`${(lines?.widest ?? 0) + 12}ch`}
      following=${following} onFollow=${setFollowing}
      empty=${html`<p class="quiet">${problem?.message ?? (data?.ended ? nothing : "No output yet.")}</p>`} />`;
}

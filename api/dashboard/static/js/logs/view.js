// The log of one rank: follow, search, link to a line and download.

import { useLog } from "../feeds/log.js";
import { number, plural } from "../format.js";
import { address, pathOf } from "../http.js";
import { SearchBox } from "../parts/fields.js";
import { Icon } from "../parts/icon.js";
import { Pending } from "../parts/layout.js";
import { copy } from "../parts/notices.js";
import { Virtual } from "../parts/virtual.js";
import { link, route, setQuery } from "../route.js";
import { html, useLayoutEffect, useRef, useState } from "../ui.js";
import { spansOf } from "./ansi.js";

const LINE_PX = 19;
/** A log that has ended with fewer lines takes only their height, which leaves the job's files in view. */
const SHORT_LINES = 15;
/** The width of the line numbers, where a click makes a link to the line. */
const GUTTER_PX = 56;

/**
 * The spans, split where matches of the search `words` begin and end. A match may cross a change of colour, or
 * reach into the rows `before` and `after`.
 */
function marked(spans, words, [before, after]) {
  const text = [before, ...spans.map((span) => span.text), after].join("").toLowerCase();
  const hit = new Uint8Array(text.length);
  for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + words.length)) {
    hit.fill(1, at, at + words.length);
  }
  let offset = before.length;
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

function Line({ text, label, words, around, current, onNumber }) {
  const spans = words ? marked(spansOf(text), words.toLowerCase(), around) : spansOf(text);
  const onClick = ({ clientX, currentTarget }) => label && clientX - currentTarget.getBoundingClientRect().left < GUTTER_PX && onNumber();
  return html`<div class="line" data-line=${label} aria-current=${current || null} onClick=${onClick}>
    ${spans.map(({ text, style, hit }) => {
      return hit ? html`<mark>${text}</mark>` : style ? html`<span style=${style}>${text}</span>` : text;
    })}
  </div>`;
}

/** Scrolls a list sideways until the first match in its current line is in view. Returns whether there was one. */
function revealMatch(list) {
  const mark = list.querySelector("[aria-current] mark")?.getBoundingClientRect();
  const { left, width } = list.getBoundingClientRect();
  if (mark && (mark.left < left || mark.right > left + width - 16)) list.scrollLeft += mark.left - left - width / 3;
  return Boolean(mark);
}

/** `?line=` in the URL marks a line. Lines are numbered from the start, so that, like a search, needs the whole log. */
export function LogView({ job, attempt, rank, at, children }) {
  const { parts, query } = route.use();
  const linked = Number(query.line) > 0 ? Number(query.line) - 1 : null;
  const [wantsWhole, setWhole] = useState(linked !== null);
  const [following, setFollowing] = useState(linked === null);
  const [words, setWords] = useState("");
  const [chosen, setChosen] = useState(0);
  const [list, isRevealed] = [useRef(), useRef(true)];
  const { data, problem } = useLog(job, attempt, rank, wantsWhole, at);
  const lines = data?.lines;
  const count = lines?.length ?? 0;
  const dropped = lines?.dropped ?? 0;
  const isNumbered = lines && (!lines.partial || data.whole);
  const matches = words && lines ? lines.find(words) : [];
  const place = Math.min(chosen, matches.length - 1);
  const current = words ? matches[place] : isNumbered && linked !== null && linked < dropped + count ? linked : undefined;
  const needsWhole = Boolean(words || linked !== null) && lines?.partial && !data.whole;
  const isLoading = !problem && (!data || needsWhole || data.loading);

  useLayoutEffect(() => void (needsWhole && setWhole(true)), [needsWhole]);
  useLayoutEffect(() => {
    if (current == null) return;
    setFollowing(false);
    list.current.show(current - dropped);
    isRevealed.current = !words;
  }, [current, words, lines]);
  // The row is rendered only after the list has scrolled to it, so this waits for the next frame.
  useLayoutEffect(() => {
    if (isRevealed.current) return undefined;
    const frame = requestAnimationFrame(() => (isRevealed.current = revealMatch(list.current.element())));
    return () => cancelAnimationFrame(frame);
  });

  function search(text) {
    if (text) setFollowing(false);
    setWords(text);
    setChosen(0);
  }

  function step(by) {
    setFollowing(false);
    if (matches.length) setChosen((place + by + matches.length) % matches.length);
  }

  function copyLink(line) {
    const where = { attempt, rank, line: line + 1 };
    copy(new URL(link(parts, { ...query, ...where }), location.href).href);
    setQuery(where);
  }

  function row(index) {
    const line = dropped + index;
    return html`<${Line} key=${line} text=${lines.at(line)} label=${isNumbered ? line + 1 : null} words=${words} current=${line === current}
      around=${words && lines.around(line, words.length - 1)} onNumber=${() => copyLink(line)} />`;
  }

  const nothing = at ? "It had printed nothing by then." : "It printed nothing.";
  const found = matches.length ? `${number(place + 1)} of ${number(matches.length)}${isLoading ? " so far" : ""}` : isLoading ? "Searching…" : "No match";
  const file = `${job.replace("/", "-")}.${attempt}.${rank}.log`;
  if (problem && !problem.passing) return html`<div class="toolbar">${children}</div><${Pending} problem=${problem} />`;
  return html`
    <div class="toolbar">
      ${children}
      <${SearchBox} label="Search the log" value=${words} onChange=${search} onEnter=${(back) => step(back ? -1 : 1)} />
      ${words && html`
        <span class="quiet" role="status">${found}</span>
        <button class="square" aria-label="Previous match" onClick=${() => step(-1)}><${Icon} name="up" /></button>
        <button class="square" aria-label="Next match" onClick=${() => step(1)}><${Icon} name="down" /></button>`}
      ${current != null && isNumbered && html`
        <button class="square" aria-label="Copy a link to this line" title="Copy a link to this line" onClick=${() => copyLink(current)}><${Icon} name="link" /></button>`}
      <span class="quiet push log-count">${lines?.partial ? "Last " : ""}${plural(count, "line")}</span>
      ${lines?.partial && !wantsWhole && html`<button onClick=${() => setWhole(true)}>Load all</button>`}
      <button aria-pressed=${following} onClick=${() => (following || setQuery({ line: null }), setFollowing(!following))}><${Icon} name="follow" />Follow</button>
      <a class="button" aria-label="Download" download=${file} href=${address(`${pathOf(job)}/logs`, { attempt, rank, at })}>
        <${Icon} name="download" /><span class="wide">Download</span>
      </a>
    </div>
    <${Virtual} class=${data?.ended && count < SHORT_LINES ? "log short" : "log"} role="log" aria-live="off" aria-label="Lines" handle=${list}
      count=${count} rowHeight=${LINE_PX} row=${row} shifted=${dropped} minWidth=${`${(lines?.widest ?? 0) + 12}ch`}
      following=${following} onFollow=${setFollowing}
      empty=${html`<p class="quiet">${problem?.message ?? (data?.ended ? nothing : isLoading ? "Loading…" : "No output yet.")}</p>`} />`;
}

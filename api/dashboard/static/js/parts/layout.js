// The pieces that pages are laid out with.

import { plain } from "../format.js";
import { link, route } from "../route.js";
import { isLimited } from "../session.js";
import { connection } from "../socket.js";
import { html, useEffect, useMemo } from "../ui.js";
import { Icon } from "./icon.js";
import { copy } from "./notices.js";
import { Virtual } from "./virtual.js";

/** Names in one list tend to differ at their ends, so this much of a long one always stays visible. */
const NAME_TAIL = 8;
const MAX_LINE = 4000;

/** `trail` is the pages above this one, as `[label, href]`. */
export function Heading({ title, trail = [], beside, children }) {
  useEffect(() => void (document.title = `${plain(title)} · Rota`), [title]);
  return html`<header class="heading">
    <div class="heading-title">
      ${trail.map(([label, href]) => html`<a class="crumb" href=${href}>${plain(label)}</a><span class="slash">/</span>`)}
      <h1>${plain(title)}</h1>
      ${beside}
    </div>
    <div class="heading-actions">${children}</div>
  </header>`;
}

export function Card({ title, hint, tools, children, flush }) {
  return html`<section class=${flush ? "card flush" : "card"} aria-label=${title}>
    ${title && html`<header><h2>${title}</h2>${hint && html`<span class="quiet">${hint}</span>`}<div class="push">${tools}</div></header>`}
    ${children}
  </section>`;
}

/** `items` are `[label, value]`; those without a value are left out. */
export function Facts({ items }) {
  const given = items.filter((item) => item && item[1] != null && item[1] !== "");
  return html`<dl class="facts">${given.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}</dl>`;
}

export function Stat({ label, value, unit, children }) {
  return html`<div class="stat">
    <div class="quiet">${label}</div>
    <div class="stat-value"><strong>${value}</strong> <span class="quiet">${unit}</span></div>
    ${children}
  </div>`;
}

export function Command({ text, label = "Copy the command" }) {
  return html`<span class="command">
    <code>${text}</code>
    <button class="square bare" aria-label=${label} onClick=${() => copy(text)}><${Icon} name="copy" /></button>
  </span>`;
}

export function Empty({ title, command, children }) {
  return html`<div class="empty">
    <h3>${title}</h3>
    ${children && html`<p class="quiet">${children}</p>`}
    ${command && html`<${Command} text=${command} />`}
  </div>`;
}

/** A name, or with `href` a link. One that does not fit loses its middle. */
export function Name({ text, href, code }) {
  const characters = [...plain(text)];
  const pieces = characters.length > 2 * NAME_TAIL ? [characters.slice(0, -NAME_TAIL), characters.slice(-NAME_TAIL)] : [characters];
  return html`<${href ? "a" : code ? "code" : "span"} class=${href ? "name clipped" : "clipped"} href=${href} title=${text} aria-label=${href && plain(text)}>
    ${pieces.map((piece) => html`<span>${piece.join("")}</span>`)}
  <//>`;
}

/** The width of a column for these names. */
export const nameWidth = (names) => Math.min(300, Math.max(90, ...names.map((name) => name.length * 7 + 20)));

/** A file's text, with line numbers. */
export function TextLines({ label, text }) {
  const lines = useMemo(() => text.trimEnd().split(/\r?\n/).map((line) => line.slice(0, MAX_LINE)), [text]);
  const widest = useMemo(() => lines.reduce((most, line) => Math.max(most, line.length), 0), [lines]);
  return html`<${Virtual} class="log source" role="group" aria-label=${label} count=${lines.length} rowHeight=${19} minWidth=${`${widest + 12}ch`}
    row=${(at) => html`<div class="line" key=${at} data-line=${at + 1}>${plain(lines[at])}</div>`} />`;
}

/** A message of the gateway, with what it has in backticks shown as code. */
export const withCode = (text) => plain(text).split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));

export const FIRST_JOB = "rota run -- echo hello";

export function Callout({ tone = "warn", icon = "warning", children }) {
  return html`<div class="callout" data-tone=${tone}><${Icon} name=${icon} /><div>${children}</div></div>`;
}

/** A placeholder for data that is still loading, or why it has not come: an outage, which passes, or a refusal. */
export function Pending({ problem }) {
  const isLost = connection.use() === "lost";
  if (problem ? problem.passing : isLost) {
    return html`<div role="status"><${Empty} title="Waiting for the gateway">${withCode(problem?.message ?? "It is not answering.")} This page keeps trying.<//></div>`;
  }
  if (!problem) return html`<div class="loading" role="status">Loading…</div>`;
  const mayBeHidden = isLimited() && /^There is no (experiment|schedule)/.test(problem.message);
  return html`<div role="alert"><${Empty} title="Nothing to show">${withCode(problem.message)}${mayBeHidden && " It may be in a project that you cannot see."}<//></div>`;
}

/** Links that set one key of the query; the first is the default. `tabs` are `[value, label]`. */
export function Tabs({ name, tabs }) {
  const { parts, query } = route.use();
  const current = chosenTab(query[name], tabs);
  return html`<nav class="tabs" aria-label="Views">
    ${tabs.map(([value, label], index) => html`
      <a href=${link(parts, { ...query, [name]: index ? value : null })} aria-current=${value === current || null}>${label}</a>`)}
  </nav>`;
}

export const chosenTab = (wanted, tabs) => (tabs.find(([value]) => value === wanted) ?? tabs[0])[0];

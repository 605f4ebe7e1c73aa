// The time slider. It only sets `?at=` in the URL, so a link to any past time can be shared.

import { useNow, usePast } from "../clock.js";
import { iso } from "../feeds/series.js";
import { dateTime, roughly } from "../format.js";
import { route, setQuery } from "../route.js";
import { session } from "../session.js";
import { html, useEffect, useRef, useState } from "../ui.js";
import { Select } from "./fields.js";
import { Icon } from "./icon.js";
import { copy } from "./notices.js";

const SPANS = [[900, "15 min"], [3600, "Hour"], [86400, "Day"], [604800, "Week"], [Infinity, "All"]];
/** While dragging, the URL is updated at most this often, since each new time costs the gateway a replay. */
const SETTLE_MS = 150;
const KEY_STEPS = 200;

const inLocalTime = (time) => iso(time - new Date(time).getTimezoneOffset() * 60_000).slice(0, 19);

export function TimeSlider() {
  const { at } = route.use().query;
  const [now, past] = [useNow(), usePast()];
  const [wanted, setWanted] = useState(3600);
  const [dragged, setDragged] = useState(null);
  const [typing, setTyping] = useState(null);
  const pending = useRef({}).current;

  useEffect(() => () => clearTimeout(pending.timer), []);

  const [span] = SPANS.find(([seconds]) => seconds >= wanted && (!past || now - past <= seconds * 1000));
  const end = Math.floor(now / 1000);
  const start = Math.min(end - 1, Math.max(end - span, Math.ceil(Date.parse(session.get().started_at) / 1000)));
  const value = dragged ?? (past ? Math.floor(past / 1000) : end);

  function move(second) {
    setDragged(second);
    pending.at = second >= end ? null : iso(Math.max(start, second) * 1000).replace(".000", "");
    pending.timer ??= setTimeout(() => {
      pending.timer = null;
      setQuery({ at: pending.at });
      setDragged(null);
    }, SETTLE_MS);
  }

  function onKeyDown(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || event.altKey || event.metaKey) return;
    event.preventDefault();
    move(value + direction * (event.shiftKey ? 1 : Math.ceil((end - start) / KEY_STEPS)));
  }

  function onTyped({ target }) {
    const time = new Date(target.value).getTime();
    setTyping(target.value);
    if (time > 0) setQuery({ at: time < now ? iso(time) : null });
  }

  const done = Math.max(0, (100 * (value - start)) / (end - start));
  return html`<footer class="time" data-past=${at ? "" : null}>
    <span class="time-label"><${Icon} name="history" />${at ? (past ? `${roughly(past, now)} ago` : "The past") : "Now"}</span>
    <span class="quiet wide">${dateTime(start * 1000)}</span>
    <input type="range" aria-label="Time" min=${start} max=${end} value=${value} style=${{ "--done": `${done}%` }}
      aria-valuetext=${at ? dateTime(value * 1000) : "now"}
      onInput=${({ target }) => move(Number(target.value))} onKeyDown=${onKeyDown} />
    <span class="wide"><${Select} label="Range of the slider" options=${SPANS} value=${span} onChange=${(to) => setWanted(Number(to))} /></span>
    <input class="wide" type="datetime-local" step="1" aria-label="Exact time" value=${typing ?? inLocalTime(value * 1000)}
      onFocus=${({ target }) => setTyping(target.value)} onBlur=${() => setTyping(null)} onInput=${onTyped} />
    <button class="square" aria-label="Copy a link to this instant" title="Copy a link to this instant"
      onClick=${() => (at || setQuery({ at: iso(now) }), copy(location.href))}><${Icon} name="link" /></button>
    <button class=${at ? "primary" : null} disabled=${!at} onClick=${() => setQuery({ at: null })}>Back to now</button>
  </footer>`;
}

// What surrounds every page: the sections, the connection's state, the theme, the account and the time slider.

import { heardUntil, usePast } from "../clock.js";
import { behind } from "../feeds/feed.js";
import { clockTime } from "../format.js";
import { hasPast, link, route } from "../route.js";
import { session, signOut } from "../session.js";
import { connection } from "../socket.js";
import { chooseTheme, useTheme } from "../theme.js";
import { html, useLayoutEffect, useRef } from "../ui.js";
import { Icon } from "./icon.js";
import { Notices, tell } from "./notices.js";
import { problems, Problems } from "./problems.js";
import { TimeSlider } from "./slider.js";
import { State } from "./state.js";

const SECTIONS = [
  ["", "Cluster"], ["experiments", "Experiments"], ["schedules", "Schedules"], ["usage", "Usage"], ["events", "Events"],
  ["what-if", "What if"], ["admin", "Admin"],
];
const SECTION_OF = { nodes: "", compare: "experiments", submit: "experiments" };
/** How long after Back a page may take to load, and still be scrolled to where it was. */
const RESTORE_MS = 10_000;

function onKeyDown(event) {
  const box = document.querySelector(".search input");
  if (event.key !== "/" || !box || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  box.focus();
}

/** The problems that keep a connected page from being live, by kind. */
const NOT_LIVE = { no_leader: "No scheduler", lag: "Running behind" };

function Connection() {
  const [state, past, heard, isBehind] = [connection.use(), usePast(), heardUntil.use(), behind.use() > 0];
  const trouble = problems.use().map(({ kind }) => NOT_LIVE[kind]).find(Boolean);
  const pastPill = (text) => html`<span class="state pill" data-state="paused"><${Icon} name="history" />${text}</span>`;
  return html`<span class="connection" role="status">
    ${state === "lost" ? html`<${State} state="unreachable" pill>Connection lost<span class="wide">, retrying</span>${!past && html`<span class="wide">. As at ${clockTime(heard)}</span>`}<//>`
      : isBehind ? pastPill("Loading…")
      : past ? pastPill(`As at ${clockTime(past)}`)
      : trouble ? html`<${State} state="unreachable" pill>${trouble}<//>`
      : state && html`<${State} state="ready">Live<//>`}
  </span>`;
}

/** Scrolls back to where a page was left, and focuses the link that was followed, as soon as it has loaded that far. */
function restore({ top, followed }, main) {
  const observer = new MutationObserver(attempt);
  const ending = new AbortController();
  const timer = setTimeout(stop, RESTORE_MS);

  function stop() {
    observer.disconnect();
    ending.abort();
    clearTimeout(timer);
  }

  function attempt() {
    scrollTo(0, top);
    const anchor = [...main.querySelectorAll("a")].find((each) => each.getAttribute("href") === followed);
    anchor?.focus({ preventScroll: true });
    if (Math.abs(scrollY - top) < 1 && (anchor || !followed)) stop();
  }

  for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, stop, { signal: ending.signal });
  observer.observe(main, { childList: true, subtree: true });
  attempt();
  return stop;
}

export function Shell({ children }) {
  const { parts, memory } = route.use();
  const { user, role } = session.use();
  const other = useTheme() === "dark" ? "light" : "dark";
  const [main, first] = [useRef(), useRef(memory)];
  const section = Object.hasOwn(SECTION_OF, parts[0]) ? SECTION_OF[parts[0]] : (parts[0] ?? "");
  const isStale = [connection.use() === "lost", behind.use() > 0].includes(true);

  useLayoutEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    // The link that was followed has gone with its page. Without this, Tab would start again from the top bar.
    if (memory !== first.current && document.activeElement === document.body) main.current.focus({ preventScroll: true });
  }, [parts.join("/")]);
  useLayoutEffect(() => (memory.top === undefined ? undefined : restore(memory, main.current)), [memory]);

  return html`
    <button class="skip" onClick=${() => main.current.focus()}>Skip to the page</button>
    <header class="top">
      <a class="brand" href=${link([])}><img src="static/icon.svg" alt="" width="22" height="22" />Rota</a>
      <nav aria-label="Sections">
        ${SECTIONS.map(([path, label]) => html`<a href=${link([path])} aria-current=${path === section ? "page" : null}>${label}</a>`)}
      </nav>
      <${Connection} />
      <span class="account wide">${user}${role !== user && html` <span class="quiet">${role}</span>`}</span>
      <button class="square bare" aria-label=${`Switch to the ${other} theme`} title=${`Switch to the ${other} theme`}
        onClick=${() => chooseTheme(other)}><${Icon} name=${other} /></button>
      <button class="square bare" aria-label="Sign out" title="Sign out"
        onClick=${() => signOut().catch(({ message }) => tell(message, "bad"))}><${Icon} name="leave" /></button>
    </header>
    <main ref=${main} tabindex="-1" data-stale=${isStale ? "" : null}><${Problems} />${children}</main>
    ${hasPast(parts) && html`<${TimeSlider} />`}
    <${Notices} />`;
}

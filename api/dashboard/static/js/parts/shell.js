// What surrounds every page: the sections, the connection's state, the theme, the account and the time slider.

import { usePast } from "../clock.js";
import { clockTime } from "../format.js";
import { hasPast, link, route } from "../route.js";
import { session, signOut } from "../session.js";
import { connection } from "../socket.js";
import { chooseTheme, useTheme } from "../theme.js";
import { html, useLayoutEffect, useRef } from "../ui.js";
import { Icon } from "./icon.js";
import { Notices, tell } from "./notices.js";
import { Problems } from "./problems.js";
import { TimeSlider } from "./slider.js";
import { State } from "./state.js";

const SECTIONS = [
  ["", "Cluster"], ["experiments", "Experiments"], ["usage", "Usage"], ["events", "Events"], ["what-if", "What if"], ["admin", "Admin"],
];

function onKeyDown(event) {
  const box = document.querySelector(".search input");
  if (event.key !== "/" || !box || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  box.focus();
}

function Connection() {
  const [state, past, { parts }] = [connection.use(), usePast(), route.use()];
  return html`<span class="connection" role="status">
    ${state === "lost" ? html`<${State} state="unreachable" pill>Connection lost, retrying<//>`
      : past && hasPast(parts) ? html`<span class="state pill" data-state="paused"><${Icon} name="history" />As at ${clockTime(past)}</span>`
      : state && html`<${State} state="ready">Live<//>`}
  </span>`;
}

export function Shell({ children }) {
  const { parts } = route.use();
  const { user, role } = session.use();
  const other = useTheme() === "dark" ? "light" : "dark";
  const main = useRef();
  const section = parts[0] === "nodes" ? "" : (parts[0] ?? "");

  useLayoutEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
  useLayoutEffect(() => void scrollTo(0, 0), [parts.join("/")]);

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
    <main ref=${main} tabindex="-1" data-stale=${connection.use() === "lost" ? "" : null}><${Problems} />${children}</main>
    ${hasPast(parts) && html`<${TimeSlider} />`}
    <${Notices} />`;
}

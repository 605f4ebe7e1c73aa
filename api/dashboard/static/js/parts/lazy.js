// Pages whose modules are imported when they are first shown.

import { html, observable } from "../ui.js";
import { Empty, Pending } from "./layout.js";

const PREFETCH_AFTER_MS = 3000;

/** A component that imports the module `load`, and shows its export `name`. */
export function lazy(load, name) {
  const loaded = observable(null);
  let started = false;
  return function Lazy(props) {
    if (!started) load().then((module) => loaded.set(module[name]), () => loaded.set(NotLoaded));
    started = true;
    const Page = loaded.use();
    return Page ? html`<${Page} ...${props} />` : html`<${Pending} />`;
  };
}

/** A browser does not try a failed import again until the page is reloaded. */
function NotLoaded() {
  return html`<div role="alert"><${Empty} title="This page could not be loaded">
    The gateway did not answer, or was upgraded. <button onClick=${() => location.reload()}>Reload</button>
  <//></div>`;
}

/** Puts the other pages' modules into the browser's cache, so that they open while the gateway is away or after its upgrade. */
export function prefetchLater() {
  setTimeout(() => document.head.append(document.getElementById("other-modules").content), PREFETCH_AFTER_MS);
}

// Line icons on a 16 by 16 grid. Each state has its own shape, so that colour is never the only cue.

import { html } from "../ui.js";

const RING = "M8 2.25a5.75 5.75 0 1 0 0 11.5 5.75 5.75 0 0 0 0-11.5z";

const PATHS = {
  blocked: "M4 7.5h8v6H4zM5.75 7.5V5a2.25 2.25 0 0 1 4.5 0v2.5",
  queued: `${RING}M8 5v3.25l2 1.25`,
  starting: "M8 2.25A5.75 5.75 0 1 1 2.25 8M3.3 4.7v.01M5.4 2.9v.01",
  running: "M4.75 3v10l8.25-5z",
  paused: "M5.5 3.5v9M10.5 3.5v9",
  stopping: "M4 4h8v8H4z",
  succeeded: "M3 8.5l3.5 3.5L13 4.5",
  failed: "M4 4l8 8M12 4l-8 8",
  cancelled: `${RING}M4 12l8-8`,
  skipped: "M3.5 4l4 4-4 4M8.5 4l4 4-4 4",
  ready: "M8 5a3 3 0 1 0 0 6 3 3 0 0 0 0-6z",
  draining: "M8 2.5v7M5 6.75l3 3 3-3M3.5 13h9",
  drained: `${RING}M5.5 8h5`,
  warning: "M8 2.5l6 10.75H2zM8 6.75v2.5M8 11.25v.01",
  retry: "M13 8a5 5 0 1 1-1.75-3.8M12 1.75v3h-3",
  copy: "M6 6h7.5v7.5H6zM10 3.5v-1H2.5V10h1",
  link: "M6.5 9.5l3-3M7.25 4.75l1-1a2.83 2.83 0 0 1 4 4l-1 1M8.75 11.25l-1 1a2.83 2.83 0 0 1-4-4l1-1",
  search: "M7 2.75a4.25 4.25 0 1 0 0 8.5 4.25 4.25 0 0 0 0-8.5zM10.25 10.25l3.25 3.25",
  download: "M8 2.5V10M5 7.25l3 3 3-3M3 11v2.5h10V11",
  follow: "M4.5 3.5L8 7l3.5-3.5M4.5 8.5L8 12l3.5-3.5",
  up: "M4 10l4-4 4 4",
  down: "M4 6l4 4 4-4",
  history: "M2.5 8a5.5 5.5 0 1 0 1.75-4M3.75 1.75V4.5H6.5M8 5.25v3l2 1.25",
  dark: "M13.25 9.5A5.5 5.5 0 0 1 6.5 2.75a5.5 5.5 0 1 0 6.75 6.75z",
  light: "M8 5.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  terminal: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  stacks: "M2.5 3.5h11M5 8h8.5M7.5 12.5h6",
  edit: "M2.75 13.25l.6-3 7.4-7.4 2.4 2.4-7.4 7.4zM9.25 4.35l2.4 2.4",
  pin: "M5.5 2.5h5M6.5 2.5v4L4.25 9.5h7.5L9.5 6.5v-4M8 9.5v4",
  unknown: `${RING}M6.4 6.5a1.6 1.6 0 1 1 2.4 1.4c-.5.3-.8.5-.8 1.1M8 11v.01`,
  leave: "M6.5 2.5h-3v11h3M7 8h6.5M11 5.5L13.5 8 11 10.5",
};

const SAME_AS = { unreachable: "warning", lost: "failed" };
const FILLED = ["running", "ready", "stopping"];

export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true" fill=${FILLED.includes(name) ? "currentColor" : "none"}>
    <path d=${PATHS[SAME_AS[name] ?? name]} />
  </svg>`;
}

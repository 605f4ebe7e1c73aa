// The card with a terminal inside a running job. xterm.js is large, so it is loaded when the first one opens.

import { plain } from "../format.js";
import { Card } from "../parts/layout.js";
import { html, useEffect, useRef, useState } from "../ui.js";
import "./adopted-style.js";
import { openTunnel } from "./tunnel.js";

const encoder = new TextEncoder();
let library;

function loadLibrary() {
  const href = new URL("../../vendor/xterm.css", import.meta.url);
  const style = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
  const styled = new Promise((onload, onerror) => document.head.append(Object.assign(style, { onload, onerror })));
  return Promise.all([import("../../vendor/xterm.js"), import("../../vendor/xterm-fit.js"), styled]);
}

/** Shows a terminal in `element`, connected to the job, and returns the function that closes it. */
function start([{ Terminal }, { FitAddon }], element, job, request, onState) {
  const { fontFamily, backgroundColor: background } = getComputedStyle(element);
  const terminal = new Terminal({ fontFamily, fontSize: 13, scrollback: 5000, theme: { background } });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(element);
  fit.fit();
  const onOutput = (data, done) => terminal.write(data, done);
  const tunnel = openTunnel(job, { ...request, size: [terminal.rows, terminal.cols] }, { onOutput, onState });
  terminal.onData((text) => tunnel.write(encoder.encode(text)));
  terminal.onBinary((text) => tunnel.write(Uint8Array.from(text, (character) => character.charCodeAt(0))));
  terminal.onResize(({ rows, cols }) => tunnel.resize([rows, cols]));
  let frame = 0;
  const observer = new ResizeObserver(() => (frame = requestAnimationFrame(() => fit.fit())));
  observer.observe(element);
  terminal.focus();
  return () => {
    observer.disconnect();
    cancelAnimationFrame(frame);
    tunnel.close();
    terminal.dispose();
  };
}

/** `type` is `exec` for a new shell, or `attach` for the job's own terminal. */
export function TerminalCard({ job, type, rank, onClose }) {
  const screen = useRef();
  const [state, setState] = useState({ text: "Connecting…", ended: false });
  useEffect(() => {
    let close, isClosed;
    const onState = (text, ended) => setState({ text, ended });
    (library ??= loadLibrary()).then(
      (loaded) => isClosed || (close = start(loaded, screen.current, job.id, { type, rank }, onState)),
      () => onState("The terminal could not be loaded; reload the page.", true),
    );
    return () => {
      isClosed = true;
      close?.();
    };
  }, []);
  const ranks = job.attempts.at(-1).ranks;
  const where = `${ranks.length > 1 ? `rank ${rank} ` : ""}on ${ranks[rank]?.node}`;
  const tools = html`<span role="status" class="quiet">${plain(state.text)}</span>
    <button onClick=${onClose}>${type === "attach" && !state.ended ? "Detach" : "Close"}</button>`;
  return html`<${Card} title="Terminal" hint=${where} tools=${tools} flush>
    <div class="terminal-frame" data-ended=${state.ended || null}><div ref=${screen} /></div>
  <//>`;
}

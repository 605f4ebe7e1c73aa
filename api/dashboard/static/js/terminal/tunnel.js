// A terminal's connection to a command inside a job. It resumes by itself, with no byte lost or repeated.
// `docs/interactive.md` has the format of the frames.

import { pathOf } from "../http.js";
import { openSocket, retryDelay } from "../socket.js";

const [READY, ERROR, STDOUT, STDERR, EXIT, STDIN, ACK, RESIZE, HANGUP] = [1, 2, 3, 4, 5, 6, 8, 9, 11];
const HEADER_BYTES = 9;
const FRAME_BYTES = 64 * 1024;
const WINDOW_BYTES = 1024 * 1024;
const ACKNOWLEDGE_BYTES = 32 * 1024;
const REVOKED = 1008;
const FIRST_TRIES = 3;

const decoder = new TextDecoder();
const randomId = () => [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

function pack(kind, number = 0, data = []) {
  const frame = new Uint8Array(HEADER_BYTES + data.length);
  frame[0] = kind;
  new DataView(frame.buffer).setBigUint64(1, BigInt(number));
  frame.set(data, HEADER_BYTES);
  return frame;
}

/**
 * `request` is the tunnel's first message, without `client`. `onOutput(bytes, done)` must call `done` once it has
 * shown them. `onState(text, ended)` describes the connection, with an empty text while it works.
 */
export function openTunnel(job, request, { onOutput, onState }) {
  const resumed = { ...request, client: randomId() };
  /** The input that the command has yet to consume, as `{offset, data}`. */
  let input = [];
  let [inputEnd, sent, acknowledged, failures] = [0, 0, 0, 0];
  let socket, timer, isReady, hasEnded;

  const send = (...frame) => isReady && socket.send(pack(...frame));

  function flush() {
    for (const { offset, data } of input) {
      if (!isReady || offset - input[0].offset >= WINDOW_BYTES) return;
      if (offset + data.length > sent) send(STDIN, offset, data);
      sent = Math.max(sent, offset + data.length);
    }
  }

  function shown(offset) {
    if (offset - acknowledged >= ACKNOWLEDGE_BYTES) send(ACK, (acknowledged = offset));
  }

  function receive({ data: frame }) {
    const view = new DataView(frame);
    const [kind, number, data] = [view.getUint8(0), Number(view.getBigUint64(1)), new Uint8Array(frame, HEADER_BYTES)];
    if (kind === READY) {
      resumed.attempt = JSON.parse(decoder.decode(data)).attempt;
      [isReady, sent, failures] = [true, number, 0];
      send(ACK, acknowledged);
      resize(resumed.size);
      onState("", false);
      flush();
    } else if (kind === STDOUT || kind === STDERR) {
      const next = (resumed.offset = number + data.length);
      // Beside a terminal, stderr is the job's preparation, whose lines end without a carriage return.
      onOutput(kind === STDOUT ? data : decoder.decode(data).replaceAll("\n", "\r\n"), () => shown(next));
    } else if (kind === ACK) {
      input = input.filter(({ offset, data }) => offset + data.length > number);
      flush();
    } else if (kind === EXIT) {
      end(decoder.decode(data) || `The shell has exited, with code ${number}.`);
    } else if (kind === ERROR && (number < 500 || !resumed.attempt)) {
      end(decoder.decode(data));
    }
  }

  function connect() {
    socket = openSocket(`${pathOf(job)}/tunnel`);
    socket.binaryType = "arraybuffer";
    socket.onopen = () => (hasEnded ? socket.close() : socket.send(JSON.stringify(resumed)));
    socket.onmessage = receive;
    socket.onclose = ({ code, reason }) => {
      isReady = false;
      if (code === REVOKED) return end(reason);
      if (!resumed.attempt && failures === FIRST_TRIES) return end("The gateway cannot be reached, or refuses this session.");
      onState("The connection was lost; reconnecting.", false);
      timer = setTimeout(connect, retryDelay(failures++));
    };
  }

  function write(bytes) {
    for (let start = 0; start < bytes.length && !hasEnded; start += FRAME_BYTES) {
      input.push({ offset: inputEnd, data: bytes.subarray(start, start + FRAME_BYTES) });
      inputEnd += input.at(-1).data.length;
    }
    flush();
  }

  function resize([rows, columns]) {
    resumed.size = [rows, columns];
    send(RESIZE, rows * 65536 + columns);
  }

  /** Ends a shell that this tunnel started. A job's own command goes on. */
  function close() {
    send(HANGUP);
    [isReady, hasEnded] = [false, true];
    clearTimeout(timer);
    removeEventListener("pagehide", leave);
    socket.onmessage = socket.onclose = null;
    if (socket.readyState === WebSocket.OPEN) socket.close();
  }

  function end(text) {
    close();
    onState(text, true);
  }

  const leave = () => end("The terminal was closed when you left the page.");

  addEventListener("pagehide", leave);
  connect();
  return { write, resize, close };
}

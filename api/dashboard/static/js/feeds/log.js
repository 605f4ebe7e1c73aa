// The output of one rank of one attempt. A new connection resumes at the byte where the last one stopped.

import { pathOf, request } from "../http.js";
import { Lines } from "../logs/lines.js";
import { listen } from "../socket.js";
import { persist, useFeed } from "./feed.js";

const TAIL_LINES = 5000;
const TAIL = { lines: 10_000, characters: 4e6 };
const WHOLE = { lines: 3e6, characters: 200e6 };
/** A log with less than this still to come counts as loaded once that has arrived. */
const BACKLOG_BYTES = 64 * 1024;
const LOADED_CHECK_MS = 1000;

const encoder = new TextEncoder();
const bytesOf = ({ text, base64 }) =>
  text == null ? Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)) : encoder.encode(text);

async function readPast(path, query, whole, { publish, signal }) {
  const lines = new Lines(whole ? WHOLE : TAIL);
  const response = await request(path, { ...query, tail: whole ? null : TAIL_LINES }, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let breaks = 0;
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    lines.write(read.value);
    if (whole) publish({ lines, whole, loading: true, ended: false });
    else breaks += read.value.split("\n").length - 1;
  }
  // A full tail means that earlier lines were left out. Its last line may not have its newline yet.
  lines.partial ||= breaks >= TAIL_LINES - 1;
  publish({ lines, whole, ended: true });
}

/**
 * `{lines, whole, loading, ended}` for a log: its last few thousand lines, or with `whole` up to the limits in `WHOLE`.
 * It is `loading` until all that the job had printed has arrived.
 */
export function useLog(ref, attempt, rank, whole, at) {
  return useFeed((feed) => {
    const path = `${pathOf(ref)}/logs`;
    if (at) return void persist(() => readPast(path, { attempt, rank, at }, whole, feed), feed);
    const lines = new Lines(whole ? WHOLE : TAIL);
    // A chunk may end in the middle of a character.
    const decoder = new TextDecoder();
    let offset = whole ? 0 : null;
    let [loading, ended, wanted, timer] = [true, false, Infinity];
    const publish = () => feed.publish({ lines, whole, loading, ended });

    // The socket does not say where the backlog ends, so ask whether the log has anything past what has arrived.
    async function checkLoaded() {
      const asked = offset;
      const response = await request(path, { attempt, rank, offset: asked }, { signal: feed.signal });
      const reader = response.body.getReader();
      let size = 0;
      for (let read = await reader.read(); !read.done && (size += read.value.length) < BACKLOG_BYTES; ) read = await reader.read();
      reader.cancel();
      if (size >= BACKLOG_BYTES) return void (timer = setTimeout(() => persist(checkLoaded, feed), LOADED_CHECK_MS));
      wanted = (asked ?? 0) + size;
      return settle();
    }

    function settle() {
      loading &&= !ended && (offset ?? 0) < wanted;
      publish();
    }

    function onMessage(message) {
      if (message.type === "log") {
        const data = bytesOf(message);
        if (offset === null && message.offset > 0) lines.partial = true;
        offset = message.next ?? message.offset + data.length;
        lines.write(decoder.decode(data, { stream: true }));
      } else lines.write(decoder.decode());
      ended = message.type === "end";
      settle();
    }

    if (!whole) publish();
    const query = () => ({ attempt, rank, offset, tail: offset === null ? TAIL_LINES : null });
    const stop = listen(path, { query, onMessage, onProblem: feed.fail });
    timer = setTimeout(() => ended || persist(checkLoaded, feed), LOADED_CHECK_MS);
    return () => (clearTimeout(timer), stop());
  }, [ref, attempt, rank, at], [whole]);
}

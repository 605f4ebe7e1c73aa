// The output of one rank of one attempt. A new connection resumes at the byte where the last one stopped.

import { pathOf } from "../http.js";
import { Lines } from "../logs/lines.js";
import { listen } from "../socket.js";
import { useFeed } from "./feed.js";

const TAIL_LINES = 5000;
const TAIL = { lines: 10_000, characters: 4e6 };
const WHOLE = { lines: 3e6, characters: 200e6 };

const encoder = new TextEncoder();
const bytesOf = ({ text, base64 }) =>
  text == null ? Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)) : encoder.encode(text);

/** `{lines, ended}`: the last few thousand lines, or with `whole` as many as a browser holds with ease. */
export function useLog(ref, attempt, rank, whole) {
  return useFeed((feed) => {
    const lines = new Lines(whole ? WHOLE : TAIL);
    // A chunk may end in the middle of a character.
    const decoder = new TextDecoder();
    let offset = whole ? 0 : null;

    function onMessage(message) {
      if (message.type === "log") {
        const data = bytesOf(message);
        if (offset === null && message.offset > 0) lines.partial = true;
        offset = message.next ?? message.offset + data.length;
        lines.write(decoder.decode(data, { stream: true }));
      } else lines.write(decoder.decode());
      feed.publish({ lines, whole, ended: message.type === "end" });
    }

    if (!whole) feed.publish({ lines, whole, ended: false });
    const query = () => ({ attempt, rank, offset, tail: offset === null ? TAIL_LINES : null });
    return listen(`${pathOf(ref)}/logs`, { query, onMessage, onProblem: feed.fail });
  }, [ref, attempt, rank, whole]);
}

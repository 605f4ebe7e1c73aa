// A line's escape codes: colours become styled spans of text, and all others are dropped.

import { AnsiUp } from "../../vendor/ansi_up.js";
import { plain } from "../format.js";

const SEQUENCE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])/g;
const COLOUR = /^\x1b\[[0-9;]*m$/;

export const withoutCodes = (text) => (text.includes("\x1b") ? text.replace(SEQUENCE, "") : text);

/** Takes ansi_up's fragments before it makes HTML of them. */
class Fragments extends AnsiUp {
  of(line) {
    this.found = [];
    this.ansi_to_html(`\x1b[0m${line}`);
    return this.found;
  }

  transform_to_html(fragment) {
    this.found.push(fragment);
    return "";
  }
}

const fragments = new Fragments();

/** The sixteen named colours follow the theme. */
function css(colour) {
  if (!colour) return undefined;
  const { class_name: name, rgb } = colour;
  return name === "truecolor" ? `rgb(${rgb})` : `var(--${name.replace("bright-", "")})`;
}

/** `[{text, style}]` */
export function spansOf(line) {
  if (!line.includes("\x1b")) return [{ text: plain(line) }];
  const coloured = line.replace(new RegExp(`${SEQUENCE.source}|\x1b`, "g"), (code) => (COLOUR.test(code) ? code : ""));
  return fragments.of(coloured).map(({ text, fg, bg, bold, faint, italic, underline }) => ({
    text: plain(text),
    style: {
      color: css(fg) ?? (bg ? "var(--surface)" : undefined),
      background: css(bg),
      fontWeight: bold ? "700" : undefined,
      opacity: faint ? "0.65" : undefined,
      fontStyle: italic ? "italic" : undefined,
      textDecoration: underline ? "underline" : undefined,
    },
  }));
}

// ANSI escape codes in a log line: colours become styled spans of text, and all other codes are dropped.

import { AnsiUp } from "../../vendor/ansi_up.js";
import { plain } from "../format.js";

const SEQUENCE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])/g;
const COLOUR = /^\x1b\[[0-9;]*m$/;

export const withoutCodes = (text) => (text.includes("\x1b") ? text.replace(SEQUENCE, "") : text);

/** Collects ansi_up's text fragments instead of letting it build HTML from them. */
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

/** The CSS for an ANSI colour. The sixteen named colours map to the theme's variables. */
function css(colour) {
  if (!colour) return undefined;
  const { class_name: name, rgb } = colour;
  return name === "truecolor" ? `rgb(${rgb})` : `var(--${name.replace("bright-", "")})`;
}

/** A log line as `[{text, style}]`. */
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

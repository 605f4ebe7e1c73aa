// A log's lines as a terminal would show them. They are stored in blocks, and the oldest are dropped at a limit.

import { withoutCodes } from "./ansi.js";

const BLOCK_LINES = 512;
/** This many last lines stay editable, because nested progress bars move the cursor up to redraw. */
const OPEN_LINES = 64;
/** A line with more characters than this continues in the next row. */
const MAX_LINE = 4000;
const MAX_COLOUR_CODES = 120;

const MOVE = /(\r|\x1b\[\d*A)/;
const COLOUR = /\x1b\[[0-9;]*m/g;
const ONLY_CODES = /^(\x1b\[[0-9;?]*[A-Za-z])+$/;
const UNFINISHED_CODE = /\x1b(\[[0-9;]{0,40})?$/;
const RESET = /^\x1b\[0*[;m]/;

export class Lines {
  /** Whether the start of the output is missing. */
  partial = false;
  dropped = 0;
  widest = 0;

  #limits;
  #blocks = [];
  #characters = 0;
  #open = [""];
  #longest = 0;
  #row = 0;
  #returned = false;
  #colours = "";
  #held = "";
  #unpacked = new Map();
  /** By the number of each row that continues in the next, the last search that was tried across that break. */
  #breaks = new Map();

  constructor(limits) {
    this.#limits = limits;
  }

  get length() {
    return this.#blocks.length * BLOCK_LINES + this.#open.length - (this.#open.at(-1) ? 0 : 1);
  }

  /**
   * The line with that number in the whole output, or "" if it has been dropped. Each line starts with the colour
   * codes in force, so it can be drawn without the lines before it.
   */
  at(number) {
    const index = number - this.dropped;
    const block = this.#blocks[Math.floor(index / BLOCK_LINES)];
    if (!block) return this.#open[index - this.#blocks.length * BLOCK_LINES] ?? "";
    if (!this.#unpacked.has(block)) {
      if (this.#unpacked.size > 3) this.#unpacked.clear();
      this.#unpacked.set(block, block.text.split("\n"));
    }
    return this.#unpacked.get(block)[index % BLOCK_LINES];
  }

  write(chunk) {
    let text = this.#held + chunk;
    this.#held = text.slice(-48).match(UNFINISHED_CODE)?.[0] ?? "";
    text = text.slice(0, text.length - this.#held.length);
    const moves = MOVE.test(text);
    text.split("\n").forEach((line, index) => {
      if (index) this.#down();
      if (moves) line.split(MOVE).forEach((piece, at) => (at % 2 ? this.#move(piece) : this.#print(piece)));
      else this.#print(line);
    });
  }

  /** The last and the first `length` characters of the rows that a row continues from, and continues in. */
  around(number, length) {
    const before = length && this.#breaks.has(number - 1) ? withoutCodes(this.at(number - 1)).slice(-length) : "";
    return [before, this.#breaks.has(number) ? withoutCodes(this.at(number + 1)).slice(0, length) : ""];
  }

  /** The numbers of the lines that contain `words`, ignoring case. Numbering includes the dropped lines. */
  find(words) {
    const wanted = words.toLowerCase();
    const within = (text) => {
      const bare = withoutCodes(text).toLowerCase();
      return bare.includes(wanted) ? bare.split("\n").flatMap((line, at) => (line.includes(wanted) ? at : [])) : [];
    };
    const found = [];
    [...this.#blocks, { text: this.#open.join("\n") }].forEach((block, number) => {
      if (block.wanted !== wanted) Object.assign(block, { wanted, rows: within(block.text) });
      for (const row of block.rows) found.push(this.dropped + number * BLOCK_LINES + row);
    });
    const spanning = [...this.#breaks.keys()].filter((number) => this.#spans(number, wanted));
    return spanning.length ? [...new Set([...found, ...spanning])].sort((a, b) => a - b) : found;
  }

  /** Whether a match begins in a row, and ends in the next. */
  #spans(number, wanted) {
    const tried = this.#breaks.get(number);
    if (tried.wanted === wanted) return tried.matches;
    const reach = wanted.length - 1;
    const matches = (this.around(number + 1, reach)[0] + this.around(number, reach)[1]).toLowerCase().includes(wanted);
    if (number + 1 < this.#firstOpen) Object.assign(tried, { wanted, matches });
    return matches;
  }

  get #firstOpen() {
    return this.dropped + this.#blocks.length * BLOCK_LINES;
  }

  #move(code) {
    if (code === "\r") this.#returned = true;
    else this.#row = Math.max(0, this.#row - (Number(code.slice(2, -1)) || 1));
  }

  #print(text) {
    const before = this.#returned ? "" : this.#open[this.#row];
    // Escape codes alone, such as the erase after a carriage return, do not start a line.
    if (text && (before || !ONLY_CODES.test(text))) this.#put((before || this.#colours) + text);
    this.#noteColours(text);
  }

  #put(line) {
    this.#returned = false;
    if (line.length > this.#longest) {
      this.#longest = line.length;
      this.widest = Math.max(this.widest, withoutCodes(line.slice(0, MAX_LINE)).length);
    }
    for (; line.length > MAX_LINE; line = line.slice(MAX_LINE)) {
      this.#open[this.#row] = line.slice(0, MAX_LINE);
      this.#breaks.set(this.#firstOpen + this.#row, {});
      this.#down();
    }
    if (this.#breaks.size) this.#breaks.delete(this.#firstOpen + this.#row);
    this.#open[this.#row] = line;
  }

  #noteColours(text) {
    const last = text.lastIndexOf("\x1b[");
    if (last < 0) return;
    if (text.startsWith("\x1b[0m", last)) return void (this.#colours = "");
    for (const code of text.match(COLOUR) ?? []) {
      const afresh = RESET.test(code) || this.#colours.length > MAX_COLOUR_CODES;
      this.#colours = (afresh ? "" : this.#colours) + code;
    }
  }

  #down() {
    if (++this.#row === this.#open.length) this.#open.push("");
    this.#returned = Boolean(this.#open[this.#row]);
    if (this.#row >= BLOCK_LINES + OPEN_LINES) this.#seal();
  }

  #seal() {
    const text = this.#open.splice(0, BLOCK_LINES).join("\n");
    this.#row -= BLOCK_LINES;
    this.#blocks.push({ text });
    this.#characters += text.length;
    while (this.length > this.#limits.lines || this.#characters > this.#limits.characters) {
      this.#characters -= this.#blocks.shift().text.length;
      this.dropped += BLOCK_LINES;
      this.partial = true;
      for (const number of this.#breaks.keys()) if (number < this.dropped) this.#breaks.delete(number);
    }
  }
}

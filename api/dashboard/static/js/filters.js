// What a typed filter matches.

const COMPARISON = /^([^<>=!]+)(<=|>=|!=|=|<|>)(.*)$/s;
const HOLDS = {
  "=": (order) => order === 0,
  "!=": (order) => order !== 0,
  "<": (order) => order < 0,
  ">": (order) => order > 0,
  "<=": (order) => order <= 0,
  ">=": (order) => order >= 0,
};

const wordsOf = (typed) => (typed ?? "").toLowerCase().split(/\s+/).filter(Boolean);

/** A test of whether a text has each typed word somewhere in it, in any case. */
export function wordFilter(typed) {
  const words = wordsOf(typed);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

/** The number that a parameter's text stands for, or null. */
export const numberIn = (text) => (String(text ?? "").trim() && Number.isFinite(Number(text)) ? Number(text) : null);

function valueOf({ params, metrics }, name) {
  for (const values of [params, metrics]) for (const key in values) if (key.toLowerCase() === name) return values[key];
  return null;
}

function comparison([, name, operator, wanted]) {
  const bound = numberIn(wanted);
  return (job) => {
    const value = valueOf(job, name);
    if (value === null || !wanted) return value !== null;
    if (bound !== null && numberIn(value) !== null) return HOLDS[operator](numberIn(value) - bound);
    return ["=", "!="].includes(operator) && HOLDS[operator](String(value).toLowerCase() === wanted ? 0 : 1);
  };
}

/**
 * A test of a job. `lr=0.1` or `loss<2` compares a whole parameter or metric, as a number if it is one. Any other word
 * must be part of the job's name or of a parameter.
 */
export function jobFilter(typed) {
  const text = (job) => [job.name, ...Object.entries(job.params).flat()].join(" ").toLowerCase();
  const tests = wordsOf(typed?.replace(/\s*(<=|>=|!=|=|<|>)\s*/g, "$1")).map((word) => (
    COMPARISON.test(word) ? comparison(word.match(COMPARISON)) : (job) => text(job).includes(word)));
  return (job) => tests.every((test) => test(job));
}

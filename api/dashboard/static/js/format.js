// Formatting of numbers, sizes and times. An unknown value is shown as a dash, never as zero.

export const UNKNOWN = "–";

const known = (format) => (value, ...rest) => (value == null ? UNKNOWN : format(value, ...rest));
const formatter = (options) => new Intl.NumberFormat("en", options).format;
const dates = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;

export const number = known(formatter({ maximumFractionDigits: 2 }));
export const tenths = known(formatter({ maximumFractionDigits: 1 }));
/** CPUs or GPUs, which are allocated in thousandths. */
export const amount = known(formatter({ maximumFractionDigits: 3 }));
export const percent = known((ratio) => `${Math.round(ratio * 100)}%`);
export const plural = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (items, amount = (item) => item) => items.reduce((total, item) => total + (amount(item) ?? 0), 0);

const LEAST_DIGITS = 4;
const MOST_DIGITS = 17;

function withDigits(value, digits) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e9)) return value.toExponential(digits - 2);
  if (Number.isInteger(value) || size >= 10 ** (digits - 1)) return number(Math.round(value));
  const text = value.toPrecision(digits);
  // 0.99996 is not 1.000: a value is rounded to a whole number only where that hides next to nothing.
  return Number.isInteger(Number(text)) && size < 100 && digits < 2 * LEAST_DIGITS ? withDigits(value, digits + 1) : text;
}

export const metric = known((value) => withDigits(value, LEAST_DIGITS));

/** A format like `metric`, with as many digits as it takes for different ones of these values to look different. */
export function distinctMetrics(values) {
  const different = [...new Set(values)].filter((value) => value != null);
  let digits = LEAST_DIGITS;
  while (digits < MOST_DIGITS && new Set(different.map((value) => withDigits(value, digits))).size < different.length) digits++;
  return known((value) => withDigits(value, digits));
}

export const bytes = known((count) => {
  const power = Math.min(5, Math.max(0, Math.floor(Math.log2(count) / 10)));
  const value = count / 1024 ** power;
  return `${tenths(value < 10 ? value : Math.round(value))} ${["B", "KB", "MB", "GB", "TB", "PB"][power]}`;
});

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export const duration = known((seconds) => {
  if (seconds < 9.95) return `${tenths(Math.max(0, seconds))}s`;
  const whole = Math.round(seconds);
  const at = UNITS.findIndex(([, size]) => whole >= size);
  const [[unit, size], smaller] = UNITS.slice(at);
  const rest = smaller ? Math.floor((whole % size) / smaller[1]) : 0;
  return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${smaller[0]}` : ""}`;
});

/** The duration from `earlier` to `later`, in its largest unit only, such as `3h`. */
export function roughly(earlier, later) {
  return duration(Math.round((new Date(later) - new Date(earlier)) / 1000)).split(" ")[0];
}

const timeOfDay = dates({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
const dayOfYear = dates({ month: "short", day: "numeric" });
const fullDate = dates({ year: "numeric", month: "short", day: "numeric" });

export const day = known((time) => fullDate(new Date(time)));

const HALF_YEAR_MS = 182 * 86_400_000;

/** A date and a time of day, with the year too if it is over half a year away. */
export const dateTime = known((time) => {
  const date = new Date(time);
  return `${(Math.abs(date - Date.now()) > HALF_YEAR_MS ? fullDate : dayOfYear)(date)}, ${timeOfDay(date)}`;
});

/** A time of day, with the date too if it is not today. */
export const clockTime = known((time) => {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? timeOfDay(date) : dateTime(date);
});

/** A job's requested resources as text, such as `2 × (1 GPU, 4 CPUs)`. */
export function request({ cpus, memory, gpus, gpu_models, gpu_memory, resources = {}, ranks }) {
  const devices = gpu_models.length ? `${amount(gpus)} ${gpu_models.join(" or ")}` : plural(gpus, "GPU");
  const each = [gpus && `${devices}${gpu_memory ? ` with ${bytes(gpu_memory)}` : ""}`, plural(cpus, "CPU"), memory && bytes(memory),
    ...Object.entries(resources).map(([name, count]) => `${number(count)} ${name}`)].filter(Boolean).join(", ");
  return ranks > 1 ? `${ranks} × (${each})` : each;
}

/** A user's text with control characters and bidirectional overrides replaced by visible symbols. */
export function plain(text) {
  return String(text)
    .replace(/[\x00-\x08\x0b-\x1f]/g, (code) => String.fromCharCode(0x2400 + code.charCodeAt(0)))
    .replace(/[\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, "\ufffd");
}

/** The sum of the readings that are known; null if none is. */
export function measured(values) {
  const known = values.filter((value) => value != null);
  return known.length ? sum(known) : null;
}

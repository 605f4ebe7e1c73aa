// The choice of a period: an age, or the days `from` and `to`, both included, in the browser's time zone.

import { now } from "../clock.js";
import { route, setQuery } from "../route.js";
import { html } from "../ui.js";
import { AGES, Select } from "./fields.js";

const DEFAULT_AGE = "7d";
const DATE = /^\d{4}-\d\d-\d\d$/;

const pad = (part) => String(part).padStart(2, "0");
const dateOf = (day) => `${day.getFullYear()}-${pad(day.getMonth() + 1)}-${pad(day.getDate())}`;

/** The calendar's periods as `[label, from, to]`. A week begins on Monday. */
function calendar() {
  const today = new Date(now());
  const [year, month, monday] = [today.getFullYear(), today.getMonth(), today.getDate() - ((today.getDay() + 6) % 7)];
  const day = (inMonth, date) => dateOf(new Date(year, inMonth, date));
  return [
    ["This week", day(month, monday), day(month, monday + 6)],
    ["Last week", day(month, monday - 7), day(month, monday - 1)],
    ["This month", day(month, 1), day(month + 1, 0)],
    ["Last month", day(month - 1, 1), day(month, 0)],
  ];
}

/** The start of the day that is `later` days after a date. Text that is no date is left for the gateway to refuse. */
function midnight(date, later) {
  const day = new Date(`${date}T00:00`);
  if (!DATE.test(date) || Number.isNaN(day.getTime())) return date;
  day.setDate(day.getDate() + later);
  return day.toISOString();
}

/** The gateway's `since` and `until` for the URL's query. */
export function rangeOf({ from, to, since = DEFAULT_AGE }) {
  if (from || to) return { since: from && midnight(from, 0), until: to && midnight(to, 1) };
  return { since: since === "all" ? null : since };
}

/** A calendar period goes into the URL as its dates, so that a link shows the same days next month. */
export function PeriodFilter() {
  const { from = "", to = "", since = DEFAULT_AGE } = route.use().query;
  const periods = calendar();
  const value = from || to ? (periods.find(([, first, last]) => first === from && last === to)?.[0] ?? "Chosen days") : since;
  const options = [...AGES, ...periods.map(([label]) => [label, label]), ["all", "All time"]];

  function onChange(chosen) {
    const [, first, last] = periods.find(([label]) => label === chosen) ?? [];
    setQuery({ from: first, to: last, since: first || chosen === DEFAULT_AGE ? null : chosen });
  }

  const date = (name, label, given) => html`<label class="option quiet">${label}
    <input type="date" value=${given} max="9999-12-31" onChange=${({ target }) => setQuery({ [name]: target.value, since: null })} />
  </label>`;
  return html`<${Select} label="Period" options=${options} value=${value} onChange=${onChange} />${date("from", "From", from)}${date("to", "To", to)}`;
}

// Starting work from a pasted file, or with `?from=42` from an earlier experiment's. Nothing is sent before a dry run.

import { useAnswer } from "../feeds/feed.js";
import { plain, plural } from "../format.js";
import { getText, pathOf, post, send } from "../http.js";
import { Callout, Card, Empty, Heading, Pending, withCode } from "../parts/layout.js";
import { tell } from "../parts/notices.js";
import { link, refLink, route, scheduleLink } from "../route.js";
import { maySubmit, session } from "../session.js";
import { html, useEffect, useRef, useState } from "../ui.js";

const MAX_CHARACTERS = 256 * 1024;
const EXAMPLE = "name: hello\njobs:\n  greet:\n    command: echo hello\n    cpus: 1\n";

/** The text being edited, by user and the experiment that it came from, so that leaving the page does not lose it. */
const unsent = new Map();

function Editor({ text, badLine, onInput, area }) {
  const gutter = useRef();
  const numbers = (from, to) => Array.from({ length: Math.max(0, to - from + 1) }, (_, at) => `${from + at}\n`).join("");
  const count = text.split("\n").length;
  const marked = badLine ? Math.min(badLine, count) : count + 1;
  return html`<div class="editor">
    <pre ref=${gutter} aria-hidden="true">${numbers(1, marked - 1)}${badLine && html`<mark>${`${marked}\n`}</mark>`}${numbers(marked + 1, count)}</pre>
    <textarea ref=${area} aria-label="Experiment file" aria-invalid=${Boolean(badLine)} placeholder=${EXAMPLE} wrap="off" spellcheck=${false} autocapitalize="off"
      value=${text} onInput=${({ target }) => onInput(target.value)} onScroll=${({ target }) => (gutter.current.scrollTop = target.scrollTop)} />
  </div>`;
}

function selectLine(area, line) {
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((length, each) => length + each.length + 1, 0);
  area.focus();
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  area.scrollTop = (line - 1) * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2;
}

function Outcome({ error, name, project, jobs, warnings = [], changes, from, isUnedited }) {
  if (error) return html`<div role="alert"><${Callout} tone="bad">${error.line && html`<b>Line ${error.line}: </b>`}${withCode(error.message)}<//></div>`;
  const differences = plain(changes.join("; "));
  return html`<div class="stack" role="status">
    <${Callout} tone="info" icon="succeeded">
      <b>${plain(name)}</b> would have ${plural(jobs, "job")}, in the project ${project}.
      ${from && !changes.length && ` Nothing differs from experiment ${from}.`}
      ${from && changes.length > 0 && !isUnedited && ` It differs from experiment ${from} in ${differences}.`}
    <//>
    ${isUnedited && changes.length > 0 && html`<${Callout}>
      <b>Even unedited, this differs from experiment ${from} in ${differences}.</b> Values that were set outside its file are not in this text.
    <//>`}
    ${warnings.map((text) => html`<${Callout}>${withCode(text)}<//>`)}
  </div>`;
}

function Form({ from, original, isSchedule }) {
  const draft = `${session.get().user} ${from}`;
  const [text, setText] = useState(unsent.get(draft) ?? original);
  const [outcome, setOutcome] = useState(null);
  const [busy, setBusy] = useState(false);
  const [area, form] = [useRef(), useRef()];

  async function dryRun() {
    if (text.length > MAX_CHARACTERS) throw new Error(`It has over ${plural(MAX_CHARACTERS, "character")}; submit it with \`rota submit\`.`);
    const found = await (await post("drafts", { text, based_on: from && Number(from) })).json();
    setOutcome({ ...found, text });
    if (found.error?.line) selectLine(area.current, found.error.line);
    return found.document;
  }

  async function submit() {
    const body = await dryRun();
    if (!body) return;
    const query = Object.fromEntries(new FormData(form.current));
    const made = await (await send("POST", isSchedule ? "schedules" : "experiments", { query, body })).json();
    unsent.delete(draft);
    tell([isSchedule ? `Added the schedule ${made.name}.` : `Submitted as experiment ${made.id}.`, ...made.warnings].join(" "));
    location.hash = isSchedule ? scheduleLink(made.user, made.name) : refLink(made.id);
  }

  const guarded = (action) => async (event) => {
    event?.preventDefault();
    if (busy) return;
    setBusy(true);
    await action().catch(({ message }) => setOutcome({ error: { message }, text }));
    setBusy(false);
  };
  useEffect(() => void (from && guarded(dryRun)()), []);

  const current = outcome?.text === text ? outcome : null;
  const field = (name, label, rest) => html`<label class="field grow">${label}<input name=${name} required maxlength="128" spellcheck=${false} ...${rest} /></label>`;
  return html`
    <${Card} title="Experiment file" hint=${from ? `It keeps the code, folder and passed variables of experiment ${from}` : "YAML or JSON. No code is shipped with it"} flush>
      <${Editor} area=${area} text=${text} badLine=${current?.error?.line} onInput=${(typed) => (unsent.set(draft, typed), setText(typed))} />
      <form ref=${form} class="question outcome" onSubmit=${guarded(submit)}>
        ${isSchedule && html`
          ${field("name", "Schedule's name")}
          ${field("when", "When", { placeholder: "such as 0 2 * * *, or @daily" })}
          ${field("timezone", "Time zone", { defaultValue: Intl.DateTimeFormat().resolvedOptions().timeZone })}`}
        <button type="button" aria-disabled=${busy || null} onClick=${guarded(dryRun)}>Dry run</button>
        <button class="primary" aria-disabled=${busy || null}>${isSchedule ? "Add schedule" : "Submit"}</button>
      </form>
    <//>
    ${current && html`<${Outcome} ...${current} from=${from} isUnedited=${from && text === original} />`}`;
}

export function SubmitPage() {
  const { from, schedule } = route.use().query;
  const { data, problem, outdated } = useAnswer(from && maySubmit() ? `${pathOf(from)}/draft` : null, {}, null, getText);
  const title = schedule ? "New schedule" : from ? `Rerun ${from} with edits` : "New experiment";
  return html`
    <${Heading} title=${title} trail=${[schedule ? ["Schedules", link(["schedules"])] : ["Experiments", link(["experiments"])]]} />
    ${!maySubmit() ? html`<${Card}><${Empty} title="A viewer cannot start work">Ask an admin for a member's token.<//><//>`
      : from && (data === undefined || outdated) ? html`<${Pending} problem=${problem} />`
      : html`<${Form} key=${from} from=${from} original=${from ? data : ""} isSchedule=${Boolean(schedule)} />`}`;
}

// The filters by user, project and node. The gateway takes whole names, so what was typed is looked up first.

import { useAnswer } from "../feeds/feed.js";
import { plain } from "../format.js";
import { link, route } from "../route.js";
import { html } from "../ui.js";
import { TextFilter } from "./fields.js";
import { Empty, Pending } from "./layout.js";

const KINDS = { user: "User", project: "Project", node: "Node" };

export const NameFilters = () => Object.entries(KINDS).map(([name, label]) => html`<${TextFilter} key=${name} name=${name} label=${label} />`);

/** The one name that `typed` means. A name that is not known stays as typed, since a removed node still has a history. */
function chosen(typed, found) {
  if (found.includes(typed) || !found.length) return typed;
  const whole = found.filter((name) => name.toLowerCase() === typed.toLowerCase());
  return whole.length === 1 ? whole[0] : found.length === 1 ? found[0] : null;
}

function Choice({ kind, typed, found }) {
  const { parts, query } = route.use();
  return html`<${Empty} title=${`Several ${kind}s match “${plain(typed)}”`}>
    ${found.map((name, at) => html`${at > 0 && ", "}<a href=${link(parts, { ...query, [kind]: name })}>${name}</a>`)}
  <//>`;
}

/** `{names}`, as filters for the gateway; or `{notice}` to show while they are looked up, or one is ambiguous. */
export function useNames() {
  const { query } = route.use();
  const lookups = Object.keys(KINDS).map((kind) => {
    const typed = query[kind]?.trim();
    return { kind, typed, ...useAnswer(typed ? "names" : null, { of: kind, search: typed }) };
  });
  const names = {};
  for (const { kind, typed, data, problem, outdated } of lookups.filter((each) => each.typed)) {
    if (!data || outdated) return { notice: html`<${Pending} problem=${problem} />` };
    names[kind] = chosen(typed, data);
    if (!names[kind]) return { notice: html`<${Choice} kind=${kind} typed=${typed} found=${data} />` };
  }
  return { names };
}

/** The names that a list is filtered by, as words to follow its count. */
export const describeNames = (names) => Object.entries(names).map(([kind, name]) => `, ${kind} ${name}`).join("");

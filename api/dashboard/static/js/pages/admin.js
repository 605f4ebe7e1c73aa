// Running the cluster: its health, people, tokens, policy and disk. Users who are not admins see three of these.

import { Disk } from "../admin/disk.js";
import { Health } from "../admin/health.js";
import { JoinTokens } from "../admin/join-tokens.js";
import { People } from "../admin/people.js";
import { Policy } from "../admin/policy.js";
import { Tokens } from "../admin/tokens.js";
import { chosenTab, Heading, Tabs } from "../parts/layout.js";
import { route } from "../route.js";
import { isAdmin } from "../session.js";
import { html } from "../ui.js";

const TABS = [
  { value: "health", label: "Health", cards: [Health] },
  { value: "people", label: "People", cards: [People], forAdmins: true },
  { value: "tokens", label: "Tokens", cards: [Tokens, JoinTokens], forAdmins: true },
  { value: "policy", label: "Policy", cards: [Policy] },
  { value: "disk", label: "Disk", cards: [Disk] },
];

export function AdminPage() {
  const shown = TABS.filter(({ forAdmins }) => !forAdmins || isAdmin());
  const tabs = shown.map(({ value, label }) => [value, label]);
  const chosen = chosenTab(route.use().query.tab, tabs);
  return html`
    <${Heading} title="Admin" />
    <${Tabs} name="tab" tabs=${tabs} />
    ${shown.find(({ value }) => value === chosen).cards.map((Part) => html`<${Part} key=${Part} />`)}`;
}

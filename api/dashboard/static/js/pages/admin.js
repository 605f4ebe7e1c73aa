// Running the cluster: its health, people, tokens, policy, disk, notifications and topics. Some tabs are for admins only.

import { Disk } from "../admin/disk.js";
import { Health } from "../admin/health.js";
import { JoinTokens } from "../admin/join-tokens.js";
import { Notifications } from "../admin/notifications.js";
import { People } from "../admin/people.js";
import { Policy } from "../admin/policy.js";
import { Tokens } from "../admin/tokens.js";
import { Seal, Topics } from "../admin/topics.js";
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
  { value: "notifications", label: "Notifications", cards: [Notifications] },
  { value: "topics", label: "Topics", cards: [Topics, Seal], forAdmins: true },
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

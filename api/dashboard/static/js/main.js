// The entry point: signs in, and shows the page that the URL names.

import { signedOut } from "./http.js";
import { ClusterPage } from "./pages/cluster.js";
import { SignInPage } from "./pages/sign-in.js";
import { AtInstant } from "./parts/instant.js";
import { Empty } from "./parts/layout.js";
import { lazy, prefetchLater } from "./parts/lazy.js";
import { Shell } from "./parts/shell.js";
import { route } from "./route.js";
import { resume, session, signIn, takeToken } from "./session.js";
import { retryDelay } from "./socket.js";
import { html, observable, render, useErrorBoundary } from "./ui.js";

const AdminPage = lazy(() => import("./pages/admin.js"), "AdminPage");
const ComparePage = lazy(() => import("./pages/compare.js"), "ComparePage");
const EventsPage = lazy(() => import("./pages/events.js"), "EventsPage");
const ExperimentPage = lazy(() => import("./pages/experiment.js"), "ExperimentPage");
const ExperimentsPage = lazy(() => import("./pages/experiments.js"), "ExperimentsPage");
const JobPage = lazy(() => import("./pages/job.js"), "JobPage");
const NodePage = lazy(() => import("./pages/node.js"), "NodePage");
const SchedulePage = lazy(() => import("./pages/schedules.js"), "SchedulePage");
const SchedulesPage = lazy(() => import("./pages/schedules.js"), "SchedulesPage");
const SubmitPage = lazy(() => import("./pages/submit.js"), "SubmitPage");
const UsagePage = lazy(() => import("./pages/usage.js"), "UsagePage");
const WhatIfPage = lazy(() => import("./pages/what-if.js"), "WhatIfPage");

const SECTIONS = new Map([
  [undefined, ClusterPage],
  ["experiments", ExperimentsPage],
  ["compare", ComparePage],
  ["submit", SubmitPage],
  ["schedules", SchedulesPage],
  ["usage", UsagePage],
  ["events", EventsPage],
  ["what-if", WhatIfPage],
  ["admin", AdminPage],
]);

const firstToken = takeToken();

/** The message to show while waiting for the gateway, or null when not waiting. */
const waiting = observable(firstToken ? "" : null);

function pageFor([section, id, name, job]) {
  if (section === "schedules" && name) return html`<${SchedulePage} user=${id} name=${name} />`;
  if (section === "nodes" && id) return html`<${NodePage} name=${id} />`;
  if (section === "experiments" && job) return html`<${JobPage} experiment=${id} name=${job} />`;
  if (section === "experiments" && id) return html`<${ExperimentPage} id=${id} />`;
  if (SECTIONS.has(section)) return html`<${SECTIONS.get(section)} />`;
  return html`<${Empty} title="There is no such page"><a href="#/">Go to the cluster</a><//>`;
}

function Page({ parts }) {
  const [error] = useErrorBoundary((thrown) => console.error(thrown));
  return error ? html`<${Empty} title="This page failed, which is a bug">${error.message}<//>` : pageFor(parts);
}

function App() {
  const { parts } = route.use();
  const [message, me, refusal] = [waiting.use(), session.use(), signedOut.use()];
  if (message !== null) return message && html`<${Empty} title="Waiting for the gateway">${message}<//>`;
  if (!me || refusal) return html`<${SignInPage} refusal=${refusal} />`;
  return html`<${Shell} key=${JSON.stringify(me)}><${AtInstant}><${Page} key=${parts.join("/")} parts=${parts} /><//><//>`;
}

async function start(token, failures = 0) {
  try {
    await (token ? signIn(token) : resume());
  } catch (problem) {
    if (problem.passing) {
      waiting.set(problem.message);
      return setTimeout(start, retryDelay(failures), token, failures + 1);
    }
    signedOut.set(problem.message);
  }
  waiting.set(null);
}

addEventListener("hashchange", ({ oldURL }) => {
  const token = takeToken(oldURL);
  if (token) start(token);
});

start(firstToken);
render(html`<${App} />`, document.getElementById("app"));
prefetchLater();

// Start the dashboard.

import { route } from "./lib/router.js";
import { onKey, shell } from "./lib/shell.js";
import { site } from "./lib/site.js";
import { renderCompare } from "./views/compare.js";
import { enter } from "./views/entry.js";
import { renderLive } from "./views/live.js";
import { renderOverview } from "./views/overview.js";
import { renderRun } from "./views/run.js";
import { renderRuns, startSearch } from "./views/runs.js";
import { renderTrials } from "./views/trials.js";

Object.assign(site, await enter());

const tabs = [
  { name: "overview", title: "Overview", render: renderOverview },
  { name: "runs", title: "Runs", render: renderRuns },
  { name: "compare", title: "Compare", render: renderCompare },
  ...(site.is_directory ? [{ name: "live", title: "Live", render: renderLive }] : []),
  ...(site.is_directory ? [{ name: "trials", title: "Trials", render: renderTrials }] : []),
  ...site.tabs,
];

onKey(undefined, (key) => {
  if (key === "/") startSearch();
  return key === "/";
});

route(shell(tabs, site.source), async ([name = "overview", run]) => {
  if (name === "runs" && run) return renderRun;
  const tab = tabs.find((one) => one.name === name);
  return tab?.module ? (await import(tab.module)).render : tab?.render;
});

// A run: its header, above its steps or its lifecycle. A running one keeps itself up to date.

import { href } from "../lib/address.js";
import { every, get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { keepFocus } from "../lib/focus.js";
import { site } from "../lib/site.js";
import { shortId } from "../lib/words.js";
import { lifecycle } from "../lifecycle/lifecycle.js";
import { runHeader } from "../run/header.js";
import { highlights } from "../run/highlights.js";
import { inputsPanel } from "../run/inputs.js";
import { scoresPanel } from "../run/scores.js";
import { stepsPanel } from "../run/steps.js";
import { problems } from "./welcome.js";

const STORY_WAIT_MS = 400; // a long run shows its tree first, and its content when that comes

export async function renderRun({ root, parts, params, signal }) {
  const [, name, tab] = parts;
  let run = await get(`runs/${name}`, {}, signal);
  const path = `runs/${run.trace_id}`;
  if (name !== run.trace_id) history.replaceState(null, "", href(tab ? `${path}/${tab}` : path, params));
  document.title = `${run.agent_id} ${shortId(run.trace_id)} · Lumen`;
  const top = h(".stack.run-top");
  const body = h(".stack");
  const steps = tab === "lifecycle" ? null : stepsPanel(params, signal);
  const inputs = inputsPanel();
  const scores = scoresPanel(run.trace_id);
  let story = null;

  function draw() {
    if (signal.aborted) return;
    const refocus = keepFocus(root);
    const summary = steps && [highlights(run, story, steps.show), inputs(story?.inputs)];
    fill(top, runHeader(run, tab), scores(run), problems(run.problems), summary);
    steps?.update(run, story);
    if (!top.isConnected) fill(root, top, steps?.element ?? body);
    refocus();
  }

  async function load(latest) {
    if (steps) story = await get(`${path}/story`, {}, signal);
    else fill(body, lifecycle(await get(`runs/${site.run ?? run.trace_id}/lifecycle`, {}, signal), run.trace_id));
    run = latest; // only now, so that after a failed request it is asked for again
    draw();
  }

  root.classList.toggle("fills-window", Boolean(steps));
  const early = setTimeout(draw, STORY_WAIT_MS);
  await load(run).finally(() => clearTimeout(early));
  if (site.documents || run.status !== "running") return;
  every(1000, signal, async () => {
    if (run.status !== "running") return;
    const latest = await get(path, {}, signal);
    if (JSON.stringify(latest) !== JSON.stringify(run)) await load(latest);
  });
}

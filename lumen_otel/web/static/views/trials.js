// The trials that lumen try has made, and one trial's report with a way to each pair of runs.

import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { badge, card, command, empty, heading, notice, table } from "../lib/parts.js";
import { counted, moment, number, shortId } from "../lib/words.js";

const outcome = (name, count = null) => badge(name, [count, name.replace("_", " ")].join(" ").trim());
const problems = (found) => found.problems.map((problem) => notice("warn", problem));
const sentences = (lines) => lines.map((line) => h("p", line));

function trialRow(trial) {
  const outcomes = Object.entries(trial.outcomes).map(([name, count]) => outcome(name, number(count)));
  return [
    h("a.trial-name", { href: href(`trials/${trial.id}`) }, h("b", trial.subject), h("span.mono", shortId(trial.id))),
    h(".outcomes", outcomes, !trial.has_ended && badge("incomplete", "not ended")),
    h("span.muted.when", moment(trial.started_at_ms)),
    number(trial.run_count),
    trial.spent,
  ];
}

function listing(found) {
  if (found.count === 0) {
    const advice = h("p", "Try a new prompt, model or code on recorded runs, with no side effect.");
    const example = command("lumen try --limit 20 --max-cost 1 --model gpt-4o-mini");
    return h(".card", empty("No trials yet", advice, example));
  }
  const title = found.count > found.trials.length ? `The newest of ${number(found.count)}` : "Newest first";
  return card(title, table(["Tried", "Outcomes", "Started", "Runs", "Spent"], found.trials.map(trialRow), 3));
}

function tried(run, one) {
  const pair = one.trace_id && href("compare", { a: run.trace_id, b: one.trace_id });
  return h(
    ".try",
    h("span.muted", one.title),
    h("span", outcome(one.outcome)),
    h("span.try-what", one.what),
    pair && h("a", { href: pair, "aria-label": `Compare ${shortId(run.trace_id)} with ${one.title}` }, "Compare"),
  );
}

function triedRun(run) {
  const name = [h("b", run.agent), h("span.mono", shortId(run.trace_id))];
  return h(
    ".tried-run",
    h("header", h("a.trial-name", { href: href(`runs/${run.trace_id}`) }, name), h("span", run.moved.join(" · "))),
    run.tries.map((one) => tried(run, one)),
  );
}

function report(found) {
  const rows = found.rows.map((row) => [...row.slice(0, -1), row.at(-1) && badge(row.at(-1))]);
  const shown = found.runs.length < found.run_count ? `${number(found.runs.length)} of ` : "";
  return [
    card(
      [found.headline, h("small", moment(found.started_at_ms))],
      h(".trial-summary", sentences(found.summary)),
      rows.length > 0 && table(found.columns, rows, 1),
    ),
    found.caveats.length > 0 && notice("info", h(".trial-caveats", sentences(found.caveats))),
    card([shown + counted(found.run_count, "run"), h("small", "Most changed first")], found.runs.map(triedRun)),
  ];
}

export async function renderTrials({ root, parts: [, id], signal }) {
  const found = await get(id ? `trials/${id}` : "trials", {}, signal);
  const title = id ? heading(`Trial of ${found.subject}`, h("span.mono.muted", shortId(found.id))) : heading("Trials");
  fill(root, title, problems(found), id ? report(found) : listing(found));
}

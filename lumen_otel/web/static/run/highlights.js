// The few things to know about a run at a glance, each a way to its step, and how to go on.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { badge, command, tone } from "../lib/parts.js";
import { counted, moment, sentence, shortId } from "../lib/words.js";

const MOST_TILES = 4;
const ENDINGS = ["crash", "failure"];
const REFUSALS = ["refused_tool", "refused_call"];
const RESUMABLE = ["crashed", "failed", "stopped"];

function ending(run, findings) {
  if (!["crashed", "failed"].includes(run.status)) return null;
  const step = findings.find((one) => ENDINGS.includes(one.kind))?.step;
  const label = run.status === "crashed" ? "Where it died" : "Why it failed";
  return {
    tone: "bad",
    icon: "alert",
    label,
    step,
    title: sentence(run.ending),
    note: `${run.spend.label} had been spent`,
  };
}

/** What a run that has not ended is waiting for. Its Time runs only up to the last thing recorded. */
function waiting(run) {
  const row = ["running", "paused"].includes(run.status) && run.rows.findLast((one) => one.state === run.status);
  if (!row) return null;
  const label = run.status === "running" ? "Running now" : "Paused at";
  const note = `since ${moment(run.started_at_ms + row.offset_ms + (row.duration_ms ?? 0))}`;
  return { tone: "info", icon: "clock", label, step: row.step?.step, span: row.id, title: row.title, note };
}

function refusal(run) {
  const refused = run.rows.filter((row) => row.step && row.state === "refused");
  if (!refused.length) return null;
  const [{ step, title, refused_by }] = refused;
  const note = `by ${refused_by || "a limit"}${refused.length > 1 ? `, and ${refused.length - 1} more` : ""}`;
  return { tone: "warn", icon: "shield", label: "Refused", step: step.step, title, note };
}

function mostExpensive(run) {
  const row =
    run.spend.calls > 1 && run.most_expensive && run.rows.find((one) => one.step?.step === run.most_expensive.step);
  if (!row) return null;
  const title = `${row.spend?.label ?? ""} on ${row.title}`;
  return {
    tone: "llm",
    icon: "coin",
    label: "Most expensive",
    step: row.step.step,
    title,
    note: run.most_expensive.share,
  };
}

function waste(findings) {
  const others = findings.filter((one) => ![...ENDINGS, ...REFUSALS].includes(one.kind));
  if (!others.length) return null;
  const [{ step, title, cost_label, cost_meaning, severity }] = others;
  const label = others.length > 1 ? `First of ${counted(others.length, "finding")}` : "Finding";
  const colour = tone(severity) === "bad" ? "bad" : "info";
  return { tone: colour, icon: "search", label, step, title, note: `${cost_label} ${cost_meaning}` };
}

function replayed(run) {
  const count = run.rows.filter((row) => row.step && row.replayed).length;
  const step = run.rows.find((row) => row.step && !row.replayed)?.step.step;
  const title = `${counted(count, "step")} came from the recording`;
  return (
    count > 0 && {
      tone: "good",
      icon: "replay",
      label: "Replayed",
      step,
      title,
      note: run.saved && `${run.saved} saved`,
    }
  );
}

function slowest(run) {
  const timed = run.rows.filter((row) => row.step && row.took);
  if (timed.length < 2) return null;
  const row = timed.reduce((slower, one) => (one.duration_ms > slower.duration_ms ? one : slower));
  const title = `${row.took} in ${row.title}`;
  return { tone: "tool", icon: "clock", label: "Slowest", step: row.step.step, title, note: `of ${run.took} in all` };
}

function nextMove(run, { resume, program }) {
  if (!RESUMABLE.includes(run.status)) return null;
  const later = run.chain.findLast((one) => one.parent_trace_id === run.trace_id && one.did_new_work);
  if (!later) return resume && h(".next-move", command(`${resume} -- ${program}`, "To continue"));
  const reused = later.replayed_steps > 0 && `, with ${counted(later.replayed_steps, "step")} from this recording`;
  const link = h("a", { href: href(`runs/${later.trace_id}`) }, `run ${shortId(later.trace_id)}`);
  const how = later.relation === "resumes" ? [h("code", "lumen resume"), " continued it as "] : "It was continued as ";
  return h(".stitch.resumed", icon("replay"), h("span", how, link, reused), badge(later.status));
}

export function highlights(run, story, show) {
  const findings = story?.findings ?? [];
  const tile = (one) =>
    h(
      "button.highlight",
      { type: "button", class: one.tone, title: one.title, onclick: () => show(one) },
      h("span.highlight-label", icon(one.icon), one.label, one.step && h("span.muted", `step ${one.step}`)),
      h("b.clip", one.title),
      h("small.clip", one.note),
    );
  const all = [
    ending(run, findings),
    waiting(run),
    refusal(run),
    mostExpensive(run),
    waste(findings),
    replayed(run),
    slowest(run),
  ];
  const tiles = all.filter(Boolean).slice(0, MOST_TILES).map(tile);
  return [tiles.length > 0 && h(".highlights", tiles), nextMove(run, story ?? {})];
}

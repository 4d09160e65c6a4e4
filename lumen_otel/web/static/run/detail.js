// Everything about the chosen span.

import { h } from "../lib/dom.js";
import { badge, command, facts, notice, tone } from "../lib/parts.js";
import { site } from "../lib/site.js";
import { clock, counted, number, sentence, tokens } from "../lib/words.js";
import { conversation } from "./conversation.js";
import { marks, stepIcon } from "./marks.js";
import { code, folder, prose } from "./text.js";

const BASES = { list: "at list price", reported: "as reported", estimated: "estimated", partial: "in part" };
const MOST_EVENTS = 200;

const isBare = (turn) => turn.arguments === null && !turn.request && !turn.answers.length;

/** Only a cost that is in doubt is worth a warning. */
function costNote({ cost_basis: basis, cost_note: note }) {
  return basis === "list" ? h("p.muted", `Cost: ${note}.`) : notice("warn", `${sentence(basis)}: ${note}`);
}

function figures(row) {
  const step = row.step ?? {};
  const some = (count) => (count ? number(count) : null);
  const basis = !row.replayed && BASES[step.cost_basis];
  return facts([
    ["Cost", row.spend && [row.spend.label, basis && h("small", ` ${basis}`)]],
    ["Time", row.took],
    ["Tokens", row.kind === "llm" ? tokens(step) : row.spend && tokens(row.spend)],
    ["From cache", some(step.cache_read_tokens)],
    ["Written to cache", some(step.cache_write_tokens)],
    ["Reasoning", some(step.reasoning_tokens)],
    ["First chunk", step.first_chunk_ms && `${number(Math.round(step.first_chunk_ms))}ms`],
    ["Agent", step.agent],
    ["Hands off to", row.handoff_to],
    ["Delegated by", row.delegated_by],
    ["Changed", row.changed],
    ["Routed to", row.route],
  ]);
}

function finding(one) {
  const { difference } = one;
  const side = (kind, step, text) => [h("small", `step ${step}`), h("pre", { class: kind }, text)];
  return h(
    ".finding",
    { class: tone(one.severity) },
    h("header", h("b", one.title), badge(one.severity)),
    h("p", `${one.detail} ${one.cost_label} ${one.cost_meaning}.`),
    difference &&
      h(
        ".changed-text",
        side("bad", difference.earlier_step, difference.earlier),
        side("good", one.step, difference.later),
      ),
    h("p", h("b", "Fix "), one.fix),
  );
}

function event(one) {
  const title = h("header", h("b.mono", one.type), badge(one.severity), h("small", clock(one.time_ms)));
  return h(".logged", title, one.message && prose(one.message), one.fields && code(one.fields));
}

function content(row, turn, story) {
  if (site.without_content) return notice("info", "This file was exported without content.");
  const previews = { Input: row.step.input_preview, Output: row.step.output_preview };
  const titled = (pairs) => Object.entries(pairs).map(([title, text]) => text !== null && [h("h3", title), code(text)]);
  const attempts = turn.attempts.map((one, at) => h("p", `${at + 1}. ${one.status ?? "No answer"} ${one.error ?? ""}`));
  return [
    turn.notes.map((note) => notice("info", note)),
    isBare(turn) && titled(previews),
    titled({ Arguments: turn.arguments, Result: turn.result }),
    conversation(turn, story),
    attempts.length > 1 && folder(counted(attempts.length, "attempt"), () => attempts),
    turn.parameters &&
      folder("Parameters and tools", () => [
        code(turn.parameters),
        turn.tools.length > 0 && prose(`Tools: ${turn.tools.join(", ")}`),
      ]),
  ];
}

/** The content of a piece of I/O, or of an input. */
export function sides({ request, response, notes }, asked, answered) {
  if (site.without_content) return notice("info", "This file was exported without content.");
  const part = ([name, text]) => [h("small.muted", name.replace("_", " ")), code(text)];
  const side = (title, parts) => parts.length > 0 && [title && h("h3", title), parts.map(part)];
  return [notes.map((note) => notice("info", note)), side(asked, request), side(answered, response)];
}

function unheld({ setting, effects }) {
  const seen = effects.length > 0 ? ` It ${effects.join(", ")}.` : "";
  return [
    notice(seen ? "warn" : "info", `Known from the conversation: Lumen did not find its function.${seen}`),
    command(setting, "To name it, in lumen.toml"),
  ];
}

function commands({ replay, resume, program, last_unsafe_tool: lastUnsafeTool }, row) {
  if (!replay) return null;
  const step = row.step?.step;
  const isUndecided = resume && row.kind === "tool" && row.state === "died";
  return [
    h("h3", "Run it again", program === "CMD" && h("small", "CMD is the command that starts your program")),
    command(`${replay} -- ${program}`, "Replay, free"),
    // A fork from an earlier step could repeat a side effect.
    step > lastUnsafeTool && command(`${replay} --live-from ${step} -- ${program}`, "Fork from here"),
    isUndecided && command(`${resume} --retry-step ${step} -- ${program}`, "Resume and retry it"),
    isUndecided && command(`${resume} --step-result ${step}=JSON -- ${program}`, "Resume with its result"),
  ];
}

/** A row's events and findings. What belongs to no row of the tree is shown on its first. */
export function notesOn(run, row, story) {
  const isFirst = row === run.rows[0];
  return {
    events: (story?.events ?? []).filter((one) => (one.row ? one.row === row.id : isFirst)),
    findings: (story?.findings ?? []).filter((one) => (one.step ? one.steps.includes(row.step?.step) : isFirst)),
    notChecked: isFirst ? (story?.not_checked ?? []) : [],
  };
}

export function detailTitle(run, row) {
  const kind = row.kind === "io" ? "I/O" : sentence(row.kind);
  const place = row.step ? `Step ${row.step.step} of ${number(run.step_count)}` : kind;
  return [stepIcon(row), h("h2.clip", { title: row.name }, row.name), marks(row), h("span.muted", place)];
}

export function detail(row, story, { events, findings, notChecked }) {
  const turn = story?.steps[row.id];
  const isExplained = findings.some((one) => one.kind.startsWith("refused") && one.step === row.step?.step);
  return [
    figures(row),
    row.failure && !isExplained && notice(tone(row.state) === "bad" ? "bad" : "warn", prose(row.failure)),
    row.kind === "gap" && row.state === "ok" && notice("warn", `Lumen could not record ${row.title}.`),
    row.step?.cost_note && !row.replayed && costNote(row.step),
    row.unheld && unheld(row.unheld),
    findings.map(finding),
    row.is_fold && h("p.muted", "Unfold it in the tree to see each call."),
    story?.io[row.id] && sides(story.io[row.id], "Request", "Response"),
    row.step && (turn ? content(row, turn, story) : h("p.muted", "Reading its content…")),
    events.length > 0 && [h("h3", "Events"), events.slice(0, MOST_EVENTS).map(event)],
    events.length > MOST_EVENTS &&
      folder(`${number(events.length - MOST_EVENTS)} more`, () => events.slice(MOST_EVENTS).map(event)),
    notChecked.map((what) => h("p.muted", `Not checked: ${what}`)),
    story && commands(story, row),
  ];
}

// A run's scores, and the thumbs with which a person adds one.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { site } from "../lib/site.js";

const THUMBS = "thumbs";
const MAX_NOTE_CHARS = 2000;

const score = ({ name, shown, comment }) =>
  h(
    "li",
    h("span.label.clip", { title: name }, h("span.muted", name), ` ${shown}`),
    comment && h("span.comment", comment),
  );

function rating(traceId, onSaved) {
  let value = null;
  const status = h("span.muted", { role: "status" });
  const note = h("input", {
    "aria-label": "Note",
    placeholder: "Add a note",
    maxlength: MAX_NOTE_CHARS,
    oninput: () => fill(status),
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && save(value),
  });
  const thumb = (title, name, given) =>
    h("button.button", { type: "button", title, "aria-label": title, onclick: () => save(given) }, icon(name));
  const buttons = new Map([
    [1, thumb("Thumbs up", "thumbUp", 1)],
    [0, thumb("Thumbs down", "thumbDown", 0)],
  ]);

  async function save(given) {
    if (given === null) return fill(status, "Choose a thumb to save the note.");
    const comment = note.value.trim() || null;
    try {
      const { scores } = await post(`runs/${traceId}/scores`, { name: THUMBS, value: given, comment });
      onSaved(scores);
      const isNoteLost = comment && !scores.find((one) => one.name === THUMBS)?.comment;
      return fill(status, isNoteLost ? "Saved without the note: the settings store no content." : "Saved");
    } catch (error) {
      return fill(status, error.message);
    }
  }

  function show(scores) {
    const latest = scores.find((one) => one.name === THUMBS);
    if (value === null && !note.value) note.value = latest?.comment ?? ""; // so that changing the thumb keeps it
    value = latest?.value ?? null;
    for (const [given, button] of buttons) button.setAttribute("aria-pressed", given === value);
  }

  return { show, element: h(".controls.rating", status, note, [...buttons.values()]) };
}

/** Gives the same element each time, so that a note outlasts the updates of a run that is still going. */
export function scoresPanel(traceId) {
  const list = h("ul", { "aria-label": "Scores" });
  const thumbs = site.can_score ? rating(traceId, show) : null;
  const element = h(".scores", list, thumbs?.element);
  let drawn = null;

  function show(scores) {
    fill(list, scores.map(score));
    thumbs?.show(scores);
  }

  return ({ scores }) => {
    if (scores !== drawn) show(scores);
    drawn = scores;
    return (thumbs || scores.length > 0) && element;
  };
}

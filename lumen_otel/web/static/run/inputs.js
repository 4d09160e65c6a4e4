// What a run was given: its command, request, arguments, standard input and chance.

import { h } from "../lib/dom.js";
import { number } from "../lib/words.js";
import { sides } from "./detail.js";
import { folder } from "./text.js";

const MOST_NAMED = 3;
const MOST_UNFOLDED = 6;

function input(one, isFolded) {
  const content = () => sides(one, null, "Response");
  return isFolded ? folder(one.title, content) : h("section", h("h2", one.title), content());
}

/** Gives the same element for as long as the inputs are the same, so that what was unfolded stays so. */
export function inputsPanel() {
  let [drawn, element] = [];
  return (inputs = []) => {
    const state = JSON.stringify(inputs.map((one) => one.title));
    if (state === drawn) return element;
    const titles = [...new Set(inputs.map((one) => one.title))];
    const more = titles.length > MOST_NAMED ? `, and ${number(titles.length - MOST_NAMED)} more` : "";
    const all = () => inputs.map((one) => input(one, inputs.length > MOST_UNFOLDED));
    const summary = `Input: ${titles.slice(0, MOST_NAMED).join(" · ")}${more}`;
    [drawn, element] = [state, inputs.length > 0 && h(".card.inputs", folder(summary, all))];
    return element;
  };
}

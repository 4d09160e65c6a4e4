// The small parts that every view is made of.

import { changed } from "./address.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["ok", "completed", "replayed", "added", "same_actions", "better"],
  bad: ["error", "failed", "crashed", "critical", "high", "exhausted", "removed", "died", "worse"],
  warn: [
    "refused",
    "stopped",
    "incomplete",
    "cancelled",
    "abandoned",
    "warning",
    "medium",
    "changed",
    "different_actions",
    "different",
  ],
  info: ["running", "paused", "info", "moved"],
};

export function tone(word) {
  return Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
}

/** A status or a severity, in its colour. */
export function badge(word, text = word) {
  return h("span.badge", { class: tone(word), "data-word": word }, text);
}

export function heading(title, ...controls) {
  return h(".page-heading", h("h1", title), h(".controls", controls));
}

/** `title` may be a list: a title, then what stands to its right. */
export function card(title, ...body) {
  const [name, ...aside] = [title].flat();
  return h("section.card", h("header", h("h2", name), aside), body);
}

export function stat(label, value, note = null, link = null) {
  const parts = [h("span.stat-label", label), h("strong", value), h("span.stat-note", note)];
  return h(link ? "a.stat" : ".stat", { href: link }, parts);
}

export function notice(kind, ...body) {
  return h(".notice", { class: kind }, icon(kind === "info" ? "info" : "alert"), h("div", body));
}

export const failure = (error) => notice("bad", error.message);

export function empty(title, ...body) {
  return h(".empty", h("h2", title), body);
}

/** Links that set one parameter of the address. `options` maps each value to its label; `also` sets others. */
export function segmented(name, options, chosen, also = {}) {
  const links = Object.entries(options).map(([value, label]) =>
    h("a", { href: changed({ ...also, [name]: value }), "aria-current": value === chosen && "true" }, label),
  );
  return h("nav.segmented", { "aria-label": name }, links);
}

/** The columns from `firstNumber` on hold numbers. */
export function table(titles, rows, firstNumber = titles.length) {
  const line = (tag, cells) =>
    h("tr", ...cells.map((cell, at) => h(tag, { class: at >= firstNumber && "number" }, cell)));
  const body = rows.map((row) => line("td", row));
  return h(".scrolls", h("table", h("thead", line("th", titles)), h("tbody", body)));
}

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => (value ?? "") !== "");
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function copyButton(text, label = "Copy") {
  const button = h("button.icon-button", { type: "button", title: label, "aria-label": label }, icon("copy"));
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // The browser refused, or has no clipboard, as on plain HTTP beyond loopback. The user can copy a selection.
      return getSelection().selectAllChildren(button.previousElementSibling);
    }
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}

export function command(text, purpose = null) {
  // A line may break between its words, and not after the dashes of an option.
  const words = text.split(/(?<= )/).map((word) => h("span", word));
  return h(".command", purpose && h("span", purpose), h("code", words), copyButton(text, "Copy the command"));
}

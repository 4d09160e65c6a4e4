// Line icons on a 16-unit grid.

import { svg } from "./dom.js";

const PATHS = {
  llm: "M8 1.8 9.6 6.4 14.2 8 9.6 9.6 8 14.2 6.4 9.6 1.8 8 6.4 6.4Z",
  tool: "M3 4.5 6.5 8 3 11.5M8.5 12H13",
  agent: "M8 8a2.7 2.7 0 1 0 0-5.4A2.7 2.7 0 0 0 8 8ZM3 13.5c.7-2 2.6-3 5-3s4.3 1 5 3",
  node: "M8 2 13.2 5v6L8 14 2.8 11V5Z",
  span: "M3.5 3.5h9v9h-9Z",
  io: "M3 5.5h10M10.5 3 13 5.5 10.5 8M13 10.5H3M5.5 8 3 10.5 5.5 13",
  search: "M7 11.5a4.5 4.5 0 1 0 0-9 4.5 4.5 0 0 0 0 9ZM10.3 10.3l3.2 3.2",
  copy: "M6 6h7.5v7.5H6ZM10 3.5v-1H2.5V10h1",
  check: "m3 8.5 3.2 3.2L13 4.8",
  alert: "M8 2.2 14.3 13.3H1.7ZM8 6.5v3M8 11.4v.1",
  info: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12ZM8 7.5V11M8 5.2v.1",
  clock: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12ZM8 4.8V8l2.2 1.5",
  chevron: "m6 4 4 4-4 4",
  arrow: "M3 8h10M9 4l4 4-4 4",
  replay: "M3 8a5 5 0 1 0 1.6-3.7L3 5.8M3 2.8v3h3",
  shield: "M8 1.8 13 3.6V8c0 3-2.2 5.2-5 6.2C5.2 13.2 3 11 3 8V3.6Z",
  theme: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12ZM8 2v12M8 6l3.3-3M8 10l5.4-4.6M8 14l6-5.4",
  thumbUp: "M5 7v6.5H2.5V7ZM5 7l2.6-4.8c1.2 0 1.9.9 1.7 2L9 6.3h3.4c.9 0 1.4.8 1.2 1.6l-1.1 4.6c-.2.6-.7 1-1.3 1H5",
  thumbDown:
    "M5 9V2.5H2.5V9ZM5 9l2.6 4.8c1.2 0 1.9-.9 1.7-2L9 9.7h3.4c.9 0 1.4-.8 1.2-1.6l-1.1-4.6c-.2-.6-.7-1-1.3-1H5",
  coin: "M8 1.5v13M11 4.8C10.5 3.8 9.4 3.4 8 3.4c-1.7 0-3 .8-3 2.2 0 3 6.2 1.6 6.2 4.7 0 1.5-1.4 2.3-3.2 2.3-1.6 0-2.8-.6-3.3-1.7",
};

export function icon(name) {
  const path = svg("path", { d: PATHS[name] ?? PATHS.span });
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, path);
}

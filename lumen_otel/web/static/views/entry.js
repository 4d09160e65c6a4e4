// Get into the dashboard: with the token in the address, with one from an earlier visit, or by asking for it.

import { getWith } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { empty } from "../lib/parts.js";
import { heldToken, holdToken } from "../lib/token.js";

/** What the server says of itself, once it has accepted a token. */
export async function enter() {
  const offered = new URLSearchParams(location.search).get("token");
  if (offered !== null) history.replaceState(null, "", `/${location.hash}`);
  for (const token of [offered, heldToken()].filter(Boolean)) {
    const site = await tryToken(token).catch(() => null);
    if (site) return site;
  }
  return askForToken();
}

/** Only a token that works is held, so that a stale link locks no open tab out. */
async function tryToken(token) {
  const site = await getWith(token, "site");
  holdToken(token);
  return site;
}

function askForToken() {
  const label = "The address or its token";
  const field = h("input", { type: "password", required: true, placeholder: label, "aria-label": label });
  const refusal = h("p", { role: "alert" });
  const form = h("form.entry", field, h("button.button", "Open"));
  const advice = ["Open the address that ", h("code", "lumen dashboard"), " printed, or paste it here."];
  const main = h("main", empty("This dashboard needs its token", h("p", advice), form, refusal));
  document.body.append(main);
  field.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const typed = field.value.trim();
      try {
        resolve(await tryToken(typed.match(/[?&]token=([\w-]+)/)?.[1] ?? typed));
        main.remove();
      } catch (error) {
        refusal.textContent = error.message;
      }
    });
  });
}

// Ask the dashboard's server. A refusal is thrown as an Error that holds the server's own words.

import { query } from "./address.js";
import { site } from "./site.js";
import { authorization, heldToken } from "./token.js";

async function answer(url, options, token = heldToken()) {
  const headers = { ...options.headers, ...authorization(token) };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new Error("Lumen does not answer. Is lumen dashboard still running?");
  });
  if (!response.ok) throw new Error((await response.text()) || `Lumen answered with status ${response.status}`);
  return response.json();
}

/** Once its signal has aborted, a request never settles, so a view that was left draws no answer and no error. */
const ask = (url, options) => answer(url, options).finally(() => options.signal?.aborted && new Promise(() => {}));

/** get("runs", { status: "failed" }, signal) reads /api/runs?status=failed. */
export async function get(path, params = {}, signal = undefined) {
  if (!site.documents) return ask(`/api/${path}${query(params)}`, { signal });
  if (Object.hasOwn(site.documents, path)) return site.documents[path];
  throw new Error("That run is not in this file.");
}

/** For a token that may be wrong. */
export const getWith = (token, path) => answer(`/api/${path}`, {}, token);

export function post(path, body) {
  const headers = { "content-type": "application/json" };
  return ask(`/api/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
}

/** Call `task` again `ms` after each time that it ends, while the page is in sight, until `signal` aborts. */
export async function every(ms, signal, task) {
  let took = 0;
  while (!signal.aborted) {
    // A slow task is done less often, so that an open page never keeps the server busy.
    await new Promise((resolve) => setTimeout(resolve, Math.max(ms, 2 * took)));
    if (signal.aborted || document.hidden) continue;
    const began = performance.now();
    try {
      await task();
      document.body.removeAttribute("data-stale");
    } catch (error) {
      document.body.setAttribute("data-stale", `Not updating: ${error.message}`);
    }
    took = performance.now() - began;
  }
}

// The dashboard's token. It is in local storage, which is this port's alone: a cookie would go to every other port too.

const KEY = "lumen-token";

let ofThisPage = null; // for a browser that allows no storage

/** Read for each request, so that after a restart one newly opened tab lets the others in again. */
export function heldToken() {
  try {
    return localStorage.getItem(KEY) ?? ofThisPage;
  } catch {
    return ofThisPage;
  }
}

export function holdToken(token) {
  ofThisPage = token;
  try {
    localStorage.setItem(KEY, token);
  } catch {
    // It lasts until the page is reloaded.
  }
}

export const authorization = (token) => (token ? { authorization: `Bearer ${encodeURIComponent(token)}` } : {});

// Requests to the gateway, for the key and the tenant that are signed in.

export const session = { key: "", tenant: "", onRefused() {} };

export async function request(path, { query = {}, json, ...options } = {}) {
  const search = new URLSearchParams({ tenant: session.tenant, ...query });
  let response;
  try {
    response = await fetch(`api/${path}?${search}`, {
      headers: { Authorization: `Bearer ${session.key}` },
      body: json && JSON.stringify(json),
      ...options,
    });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The gateway does not answer.");
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const why = problem?.error?.message ?? `the gateway answered with status ${response.status}`;
  const error = new Error(`${why[0].toUpperCase()}${why.slice(1)}.`);
  if (response.status === 401 || response.status === 403) session.onRefused(error);
  throw error;
}

// Gives a function whose every call aborts its last one, so that a slow answer never wins.
export function latestOnly(path) {
  let last;
  return async (query) => {
    last?.abort();
    last = new AbortController();
    return (await request(path, { query, signal: last.signal })).json();
  };
}

export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Asks the coordinator for JSON.

const TIMEOUT_MILLISECONDS = 10000;

export async function fetchJson(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response.json();
}

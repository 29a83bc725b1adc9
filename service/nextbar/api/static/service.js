// Talks to the service in short requests. Over HTTP/1.1 a browser's tabs share six connections, so
// none may be held open.

const TIMEOUT_MS = 10_000;

export class TokenNeeded extends Error {}

// The service answered, with an error.
export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const nameOf = (series) => `${series.symbol}/${series.timeframe}`;
export const pathOf = (series) => `${encodeURIComponent(series.symbol)}/${series.timeframe}`;

export async function get(path) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.status === 400 || reply.status === 401) throw new TokenNeeded();
  const body = await reply.json();
  if (!reply.ok && body.detail) throw new Refusal(reply.status, body.detail); // a failing probe has a report instead
  return body;
}

// Null if the reply has one of these statuses.
export async function find(path, ...statuses) {
  try {
    return await get(path);
  } catch (error) {
    if (statuses.includes(error.status)) return null;
    throw error;
  }
}

// Whether a row still holds by the service's clock, which in the demo is not the browser's.
export const isCurrent = (row, now) => row?.status === "ok" && now != null && now < row.expires_at;

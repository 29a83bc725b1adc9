// Talks to the service. The token goes in a header, so the stream is read with fetch.

export class TokenNeeded extends Error {}

export const pathOf = (series) => `${encodeURIComponent(series.symbol)}/${series.timeframe}`;

async function request(path) {
  const token = sessionStorage.getItem("token");
  const reply = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (reply.status === 401 || (reply.status === 400 && !token)) throw new TokenNeeded();
  if (!reply.ok) throw new Error(`${path}: ${reply.status}`);
  return reply;
}

export const get = async (path) => (await request(path)).json();

// Calls onOpen once listening, then onRow for each row, until the connection ends.
export async function listen(onOpen, onRow) {
  const reader = (await request("v1/stream")).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    await onOpen();
    for (let rest = ""; ; ) {
      const { value, done } = await reader.read();
      if (done) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data: ")) onRow(JSON.parse(line.slice(6)));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

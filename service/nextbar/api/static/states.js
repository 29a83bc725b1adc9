// A series' state in words, and what to do about it.

import { badge } from "./elements.js";
import { isCurrent, pathOf } from "./service.js";

const WAITING = "waiting for the next bar"; // the service's `detail`, until that bar is overdue
const HEALTHY = { ok: "up", waiting: "soft", rebuilding: "soft" };
const SIGNALS = [["▼ short signal", "down"], ["no signal", "soft"], ["▲ long signal", "up"]];

export const stateName = (state) => (state === "waiting" ? "Waiting for the next bar" : state.replace("_", " "));
export const stateBadge = (state) => badge(stateName(state), HEALTHY[state] ?? (state === "failing" ? "down" : "warn"));
export const signalBadge = (signal) => badge(...SIGNALS[signal + 1]);
export const missedBadge = () => badge("stops missed", "down");
export const isWaiting = (series) => series.detail === WAITING;
export const inTrouble = (series) => !HEALTHY[series.state] && !isWaiting(series);

// The service's state, unless the forecast has run out since it was given.
export function stateOf(series, row, now) {
  if (isWaiting(series)) return isCurrent(row, now) ? "ok" : "waiting";
  if (series.state !== "ok" || !row || isCurrent(row, now)) return series.state;
  return now >= row.expires_at ? "waiting" : "expired";
}

export function adviceFor(series) {
  const { state, source } = series, push = `POST /v1/bars/${pathOf(series)}`;
  if (!inTrouble(series)) return null;
  if (state === "failing") return "Put right the cause above; the service tries again by itself. Its log says more.";
  if (state === "warming_up") {
    if (series.detail.includes("learning")) return "Wait: the first forecast follows by itself.";
    if (source === "push") return `Send at least 50 closed bars to ${push}, or with the Python client's push().`;
    if (source === "file") return "Export at least 50 bars to its file.";
    return "Wait for more bars, or follow it on a shorter timeframe.";
  }
  if (source === "push") return `Check the program that sends its bars. The next closed bar goes to ${push}.`;
  if (source === "file") return "Add newer bars to its file, which is read again as it changes. To play an old file, run: nextbar demo FILE";
  if (source === "recorded") return "Wait for its next recorded bar. If the recording has ended, start the demo again.";
  return "If its market is open, check the source. A new forecast comes with the next closed bar.";
}

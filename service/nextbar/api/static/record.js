// How often the stops were really touched, and their error beside that of stops set from ATR.

import { $, badge, cell, heading, html, small, soft, tableRow, update } from "./elements.js";
import { NONE, counted, number, percent } from "./format.js";
import { DOWN, LEVELS, UP } from "./levels.js";

const ENOUGH_TRADES = 100;
const BOOKS = { live: ["Live", "published as the bars came"], replay: ["Replay", "made afterwards, from earlier bars only"] };
const SIDES = { low_q05: "Long", high_q95: "Short" };

const missesOf = (scores) => Object.entries(scores?.promises ?? {}).filter(([, promise]) => promise?.missed);
const interval = ({ low, high }) => `likely ${percent(low)} to ${percent(high)}`;

// The misses that the service found, in words: at this horizon, and at any that may have raised its alert.
export function missedPromises(series, chosen) {
  return series.horizon_records.flatMap(({ horizon, live, replay }) => {
    if (horizon !== chosen && !series.stops_missed) return [];
    const books = { "recent live": live.recent, live: live.overall, replayed: horizon === chosen && replay.overall };
    const [name, scores] = Object.entries(books).find(([, book]) => missesOf(book).length) ?? [];
    return missesOf(scores).map(([level, promise]) =>
      `${SIDES[level]} 5% stops for ${counted(horizon, "bar")} were touched ${promise.missed.replace("_", " ")}:` +
      ` in ${percent(promise.rate)} of ${name} forecasts (${interval(promise)}).`);
  });
}

export function showRecord(series, { horizon, span }) {
  const record = series.horizon_records.find((item) => item.horizon === horizon);
  update($("record-title"), `How often stops were touched within ${counted(horizon, "bar")}`);
  update($("record"), Object.entries(BOOKS).map(([origin, [name, meaning]]) =>
    html("div", { id: origin }, html("h4", {}, name, " ", small(meaning)), book(record?.[origin][span], horizon))));
}

function book(scores, horizon) {
  if (!scores?.touch_rates) return soft("No forecast has been scored yet.");
  const missed = missesOf(scores).length > 0;
  const touched = (level) => {
    const rate = scores.touch_rates[level], promise = scores.promises?.[level];
    return cell(percent(rate), " ", small(`(${number(rate * scores.bars)})`),
      promise && html("div", {}, small(interval(promise))), promise?.missed && badge(promise.missed.replace("_", " "), "down"));
  };
  const trades = Math.ceil(scores.bars / horizon), few = trades < ENOUGH_TRADES;
  const separate = horizon > 1 ? ` They overlap, so they count as about ${counted(trades, "separate trade")}.` : "";
  return [
    soft(`${counted(scores.bars, "forecast")} scored.${separate}${few && !missed ? " That is too few to judge by." : ""}`),
    html("table", {},
      html("tr", {}, ["Chance given", "Long stop touched (times)", "Short stop touched (times)"].map((name) => heading("col", name))),
      LEVELS.toReversed().map((level) =>
        tableRow(percent(level.probability, 0), [DOWN, UP].map((way) => touched(level[way]))))),
    html("dl", {}, Object.entries({
      "Stop error": besideAtr(scores.stop_loss_ratio, few || missed),
      "Volatility error": besideAtr(scores.volatility_loss_ratio, few),
      "The 80% band held": html("dd", {}, `${percent(scores.coverage)} of closes`),
    }).map(([name, value]) => html("div", {}, html("dt", {}, name), value))),
  ];
}

function besideAtr(ratio, muted) {
  if (ratio == null) return html("dd", {}, `${NONE} too few to compare`);
  return html("dd", { class: muted ? "soft" : ratio < 1 ? "up" : "down" }, `${percent(Math.abs(1 - ratio))} ${ratio < 1 ? "lower" : "higher"} than ATR's`);
}

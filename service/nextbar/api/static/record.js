// How often the stops were really touched, and their error beside that of stops set from ATR.

import { $, cell, heading, html, small, soft, tableRow, update } from "./elements.js";
import { NONE, counted, number, percent } from "./format.js";
import { DOWN, LEVELS, UP } from "./levels.js";

const ENOUGH_TRADES = 100;
const BOOKS = { live: ["Live", "published as the bars came"], replay: ["Replay", "made afterwards, from earlier bars only"] };

export function showRecord(series, { horizon, span }) {
  const record = series.horizon_records.find((item) => item.horizon === horizon);
  update($("record-title"), `How often stops were touched within ${counted(horizon, "bar")}`);
  update($("record"), Object.entries(BOOKS).map(([origin, [name, meaning]]) =>
    html("div", { id: origin }, html("h4", {}, name, " ", small(meaning)), book(record?.[origin][span], horizon))));
}

function book(scores, horizon) {
  if (!scores?.touch_rates) return soft("No forecast has been scored yet.");
  const touched = (rate) => cell(percent(rate), " ", small(`(${number(rate * scores.bars)})`));
  const trades = Math.ceil(scores.bars / horizon), few = trades < ENOUGH_TRADES;
  const separate = horizon > 1 ? ` They overlap, so they count as about ${counted(trades, "separate trade")}.` : "";
  return [
    soft(`${counted(scores.bars, "forecast")} scored.${separate}${few ? " That is too few to judge by." : ""}`),
    html("table", {},
      html("tr", {}, ["Chance given", "Long stop touched (times)", "Short stop touched (times)"].map((name) => heading("col", name))),
      LEVELS.toReversed().map((level) =>
        tableRow(percent(level.probability, 0), [DOWN, UP].map((way) => touched(scores.touch_rates[level[way]]))))),
    html("dl", {}, Object.entries({ "Stops' error (loss)": scores.stop_loss_ratio, "Volatility's error": scores.volatility_loss_ratio })
      .map(([name, ratio]) => html("div", {}, html("dt", {}, name), besideAtr(ratio, few)))),
  ];
}

function besideAtr(ratio, few) {
  if (ratio == null) return html("dd", {}, `${NONE} too few to compare`);
  return html("dd", { class: few ? "soft" : ratio < 1 ? "up" : "down" }, `${percent(Math.abs(1 - ratio))} ${ratio < 1 ? "lower" : "higher"} than ATR's`);
}

// The cards of one series: its forecast, its signal, its feasibility and its record.

import { candles } from "./candles.js";
import { badge, change, fixed, html, minute, percent, price, signalBadge, size, stateBadge } from "./elements.js";

const REASONS = {
  edge: "Return can be learned, trading it has proved to pay after costs, and this move is expected to exceed the cost.",
  return_not_feasible: "The fast method cannot learn this series' direction, so there is no signal. The bands and the height still hold.",
  no_proven_edge: "Return can be learned, but trading it from open to close has not proved to pay after costs.",
  below_cost: "The edge is proven, but this bar's expected move is below the cost.",
  late: "The bar arrived too late to trade on.",
  expired: "The forecast has expired, and means no opinion.",
};

const SCORES = [
  ["Forecasts scored", (s) => s.bars.toLocaleString("en")],
  ["Quantile loss / naive", (s) => fixed(s.quantile_loss_ratio, 3)],
  ["Height error / naive", (s) => fixed(s.height_error_ratio, 3)],
  ["Inside the 80% band", (s) => percent(s.coverage)],
  ["Hit rate", (s) => percent(s.hit_rate)],
  ["Its 95% interval", (s) => (s.hit_rate == null ? "–" : `${fixed(100 * s.hit_rate_low, 0)}–${percent(s.hit_rate_high, 0)}`)],
  ["Signals", (s) => s.signals.toLocaleString("en")],
  ["Their return after costs", (s) => change(s.signal_return)],
];

const card = (kind, ...children) => html("div", { class: `card ${kind}` }, ...children);
const soft = (text) => html("p", { class: "soft" }, text);
const figure = (name, value, note) => html("div", {}, html("h3", {}, name), html("b", {}, value), soft(note));

export function cards({ series, bars, history }, row, width) {
  const troubles = [...new Set([series.detail, series.last_error, ...series.notes])].filter(Boolean);
  return [
    card("wide",
      html("div", { class: "title" },
        html("h2", {}, series.symbol), html("span", { class: "soft" }, series.timeframe), stateBadge(series),
        html("span", { class: "soft", id: "target" }, row && `Next bar: ${minute(row.target_time)} UTC`)),
      troubles.map((text) => html("p", { class: "warn" }, text)),
      row && figures(row),
      bars.length && candles(bars, history, row?.status === "ok" && row, width),
      history.length && soft("Behind each candle is the 80% band that was forecast for its close.")),
    row && card("", html("h3", {}, "Signal"), html("p", {}, signalBadge(row), " ", REASONS[row.reason] ?? row.reason),
      soft(`A round trip costs ${series.cost_bps} bp. Model: ${series.model ?? "none"}.`)),
    row && card("", html("h3", {}, "Can it be learned?"), Object.entries(series.feasibility ?? {}).map(verdict)),
    row && series.record && card("wide scroll", record(series.record)),
  ].filter(Boolean);
}

function figures(row) {
  const level = (quantile) => price(row.close * Math.exp(row[quantile]));
  return html("div", { class: "figures" },
    figure("Last close", price(row.close), `expected ${change(row.expected_return)}`),
    figure("80% band", `${level("q10")} – ${level("q90")}`, `${change(row.q10)} to ${change(row.q90)}`),
    figure("Height", size(row.expected_height), "from low to high"),
    figure("Chance of a rise", percent(row.p_up), "if it moves"));
}

function verdict([target, { feasible, error_ratio: ratio, confidence }]) {
  const sure = confidence > 0.99 ? "over 99%" : percent(confidence, 0);
  const words = ratio == null ? "Too few bars to tell."
    : `Error is ${fixed(ratio, 3)} of naive; ${sure} sure that it is better.`;
  return html("p", {}, badge(`${target}: ${feasible ? "yes" : "no"}`, feasible ? "up" : "soft"), " ", words);
}

function record({ live, replay }) {
  const books = { "Live, recent": live.recent, "Live, all": live.overall, "Replay, recent": replay.recent, "Replay, all": replay.overall };
  return html("table", {},
    html("tr", {}, html("th", {}, html("h3", {}, "Record")), Object.keys(books).map((name) => html("th", {}, name))),
    SCORES.map(([name, spell]) => html("tr", {}, html("td", { class: "soft" }, name),
      Object.values(books).map((scores) => html("td", {}, scores ? spell(scores) : "–")))));
}

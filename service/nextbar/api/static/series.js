// The chosen series: its state, its stops and targets, its chart and its direction.

import { showChart } from "./chart.js";
import { $, badge, cell, heading, html, small, soft, tableRow, update } from "./elements.js";
import { NONE, change, counted, minute, number, percent, period, size } from "./format.js";
import { DOWN, UP, touchPrice } from "./levels.js";
import { missedPromises, showRecord } from "./record.js";
import { isCurrent } from "./service.js";
import { adviceFor, isWaiting, missedBadge, signalBadge, stateBadge, stateOf } from "./states.js";

const DEMOS = { simulated: "simulated market", recorded: "recorded bars" };
const REASONS = {
  edge: "Trading this series' forecasts has proved to pay after costs, and this move is expected to exceed the cost.",
  return_not_feasible: "The model has not learned this series' direction. The stops and targets do not depend on it.",
  input_missing: "An input or a feature that was due had not arrived, so this forecast does without them.",
  no_proven_edge: "Trading this series' direction has not proved to pay after costs.",
  below_cost: "The edge is proven, but this bar's expected move is below the cost.",
  late: "The bar arrived too late to trade on.",
};

// Shown in place of a series.
export function showMessage(title, text) {
  $("details").hidden = true;
  update($("title"), html("h2", {}, title));
  update($("troubles"), soft(text));
}

// `now` is null while the service's answers cannot be relied on.
export function showSeries({ series, history, decimals, rows: latest }, choice, now) {
  const rows = latest.filter((row) => isCurrent(row, now)), row = rows.find((item) => item.horizon === choice.horizon);
  const next = rows.find((item) => item.horizon === 1), last = history.bars.at(-1), missed = missedPromises(series, choice.horizon);
  const troubles = [...new Set([!isWaiting(series) && series.detail, series.last_error, ...series.notes])].filter(Boolean), advice = adviceFor(series);
  $("details").hidden = !history.bars.length;
  update($("title"),
    html("h2", {}, series.symbol), html("span", { class: "soft" }, series.timeframe),
    now ? stateBadge(stateOf(series, latest[0], now)) : badge("state unknown", "warn"),
    next && signalBadge(next.signal), series.stops_missed && missedBadge(),
    DEMOS[series.source] && badge(DEMOS[series.source], "warn"),
    last && html("p", { class: "close" }, small("Last close "), html("b", {}, number(last.close, decimals))));
  update($("troubles"), now && [
    troubles.map((text) => html("p", { class: "warn" }, text.replace(/^./, (letter) => letter.toUpperCase()))),
    advice && html("p", {}, html("b", {}, "What to do: "), advice),
  ]);
  update($("missed"), missed.length && [html("b", {}, "Stops missed their promise, by more than chance explains."), missed.map((text) => html("p", {}, text))]);
  const corrected = row && row.bar_time === last?.time && number(row.close, decimals) !== number(last.close, decimals) &&
    `The last close was corrected from ${number(row.close, decimals)} after this forecast. The prices stand as issued, and so their chances are those from the old close.`;
  update($("caveats"), [...choice.notes, corrected].map((text) => text && html("p", {}, text)));
  update($("horizon"), series.horizons.map((bars) => html("option", { value: bars }, period(bars, series.timeframe))));
  if ($("horizon").value !== String(choice.horizon)) $("horizon").value = choice.horizon;
  update($("levels"), levels(row, last?.close, choice, decimals));
  update($("figures"), figures(row, decimals));
  update($("validity"), row
    ? [`For a trade entered at the last close and held until ${minute(row.ends_at)} UTC. `, html("span", {}, `A new forecast is due at ${minute(row.expires_at)} UTC.`)]
    : html("b", { class: "warn" }, "No opinion: there is no current forecast."));
  update($("direction"), direction(next, series));
  showChart({ history, rows, decimals, ...choice });
  showRecord(series, choice);
}

function levels(row, close, { stop, target }, decimals) {
  const level = (probability, way) => {
    const price = touchPrice(row, probability, way);
    if (price == null) return cell(html("b", {}, NONE), small(row ? "no such price" : "no opinion"));
    return cell(html("b", {}, number(price, decimals)), small(change(price.toFixed(decimals) / close - 1)));
  };
  const column = (name, probability) => heading("col", name, small(`${percent(probability, 0)} chance of a touch`));
  return [
    html("tr", {}, cell(), column("Stop", stop), column("Target", target)),
    tableRow("Long", [level(stop, DOWN), level(target, UP)]),
    tableRow("Short", [level(stop, UP), level(target, DOWN)]),
  ];
}

function figures(row, decimals) {
  const price = (logReturn) => number(row.close * Math.exp(logReturn), decimals);
  return Object.entries({
    "Typical move, up or down (volatility)": row?.volatility && size(row.volatility),
    "Typical range, from low to high": row && size(Math.expm1(row.expected_height)),
    "80% chance to close between": row && `${price(row.q10)} and ${price(row.q90)}`,
  }).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value ?? NONE)));
}

function direction(row, { record, cost_bps: cost, feasibility }) {
  const scores = ([name, book]) => book.overall?.hit_rate != null && soft(
    `${name === "live" ? "Live" : "Replay"}: the direction was right ${percent(book.overall.hit_rate)} of the time` +
    ` (likely ${percent(book.overall.hit_rate_low, 0)} to ${percent(book.overall.hit_rate_high, 0)}) over ${counted(book.overall.bars, "bar")}.` +
    (book.overall.signals ? ` ${counted(book.overall.signals, "signal")} returned ${change(Math.expm1(book.overall.signal_return))} after costs.` : ""));
  const learned = (target) => (feasibility[target].confidence == null ? "Not known yet" : feasibility[target].feasible ? "Yes" : "No");
  return [
    html("p", {}, row ? [signalBadge(row.signal), " ", REASONS[row.reason] ?? row.reason] : "No opinion."),
    row && html("p", {}, "Chance of a rise, if it moves: ", html("b", {}, percent(row.p_up))),
    Object.entries(record ?? {}).map(scores),
    feasibility && soft(`Can the model learn its direction? ${learned("return")}. Its range? ${learned("height")}.` +
      ` A round trip is taken to cost ${size(cost / 1e4)}.`),
  ];
}

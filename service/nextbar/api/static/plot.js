// Draws the candles, each with the band that was forecast for its close, and the cone ahead.

import { svg } from "./elements.js";
import { isIntraday, minute, number } from "./format.js";
import { DOWN, UP, touchPrice } from "./levels.js";

const TIME_AXIS = 24, CHARACTER = 7.2, TAG = 18;
const AHEAD = 0.26; // the share of the width that is kept for the cone

// Where the bars lie, when `count` of them end `back` bars before the newest.
export function layout({ history, decimals }, { count, back }, width) {
  const { bars } = history, longest = bars.reduce((most, bar) => Math.max(most, bar.high), 0);
  const right = width - 14 - CHARACTER * number(1.5 * longest, decimals).length;
  const step = (right * (1 - AHEAD)) / count, origin = bars.length - back - count;
  const indexAt = (x) => Math.max(0, Math.min(bars.length - 1, Math.floor(origin + x / step)));
  return { right, step, indexAt, x: (n) => (n - origin + 0.5) * step, first: indexAt(0), last: indexAt(right) };
}

export function plot(scene, place, cursor, width, height) {
  const { history, decimals } = scene, { right, step, x, first, last } = place;
  const bars = history.bars.slice(first, last + 1), bottom = height - TIME_AXIS;
  const cone = coneOf(scene, place);
  const prices = [...bars, ...bars.map(history.bandOf), ...cone.flatMap((point) => [point.stop, point.target])]
    .flatMap((range) => (range ? [range.low, range.high] : []));
  const [least, most] = [Math.min(...prices), Math.max(...prices)], margin = (most - least) * 0.06 || most * 0.001;
  const low = least - margin, high = most + margin, y = (price) => ((high - price) / (high - low)) * bottom;
  const box = (n, breadth, a, b, more) => svg("rect", {
    x: x(n) - breadth / 2, width: breadth, y: y(Math.max(a, b)), height: Math.max(1, Math.abs(y(a) - y(b))), ...more,
  });

  const bands = bars.map((bar, n) => {
    const band = history.bandOf(bar);
    return band && box(first + n, step, band.low, band.high, { class: "band", "data-time": bar.time });
  });
  const candles = bars.map((bar, n) => svg("g", { class: `candle ${bar.close < bar.open ? "down" : "up"}`, "data-time": bar.time },
    box(first + n, 1, bar.low, bar.high), box(first + n, Math.min(step * 0.6, 14), bar.open, bar.close)));
  const chosen = cone.find((point) => point.horizon === scene.horizon);
  const tagged = chosen ? [chosen.stop.low, chosen.stop.high, cone[0].stop.low] : [];
  const grid = ticks(low, high, decimals).map((price) => [
    svg("line", { class: "grid", x1: 0, x2: right, y1: y(price), y2: y(price) }),
    y(price) > 8 && tagged.every((other) => Math.abs(y(other) - y(price)) > TAG - 2) &&
      svg("text", { class: "price", x: right + 7, y: y(price) + 4 }, number(price, decimals)),
  ]);
  const tags = tagged.map((price, n) => (n < 2 || tagged.slice(0, 2).every((other) => Math.abs(y(other) - y(price)) >= TAG)) &&
    svg("g", { class: n < 2 ? "tag" : "tag last" },
      svg("rect", { x: right + 2, y: y(price) - TAG / 2, width: width - right - 2, height: TAG, rx: 4 }),
      svg("text", { class: "price", x: right + 7, y: y(price) + 4 }, number(price, decimals))));
  return svg("svg", { width, height, "aria-hidden": true }, grid, timeAxis(history, place, height),
    svg("svg", { width: right, height }, bands,
      cursor >= 0 && svg("line", { class: "cursor", x1: x(cursor), x2: x(cursor), y1: 0, y2: bottom }),
      cone.length && drawCone(cone, chosen, y, right, height), candles),
    tags);
}

// The last close, and then the stops and targets of each horizon up to the chosen one, which fills the room ahead.
function coneOf({ history, rows, horizon, stop, target }, { x, right }) {
  const shown = rows.filter((row) => row.horizon <= horizon && row.low_q05 != null && row.bar_time === rows[0].bar_time);
  const start = history.indexOf(shown[0]?.bar_time);
  if (start < 0 || x(start) > right) return [];
  const range = (row, chance) => ({ low: touchPrice(row, chance, DOWN) ?? row.close, high: touchPrice(row, chance, UP) ?? row.close });
  const last = history.bars[start].close, close = { low: last, high: last }, step = (right * AHEAD - 14) / shown.at(-1).horizon;
  return [
    { horizon: 0, x: x(start), stop: close, target: close },
    ...shown.map((row) => ({ horizon: row.horizon, x: x(start) + step * row.horizon, stop: range(row, stop), target: range(row, target) })),
  ];
}

function drawCone(cone, chosen, y, right, height) {
  const outline = (kind) => [
    ...cone.map((point) => `${point.x},${y(point[kind].high)}`), ...cone.toReversed().map((point) => `${point.x},${y(point[kind].low)}`),
  ].join(" ");
  const labelled = cone.filter((point, n) => n && (point === chosen ||
    [chosen, cone[n + 1]].every((other) => !other || Math.abs(other.x - point.x) > 26)));
  return svg("g", { class: "cone" },
    ["stop", "target"].map((kind) => svg("polygon", { class: kind, points: outline(kind) })),
    labelled.map((point) => svg("text", { x: point.x, y: height - 6, "text-anchor": "middle" }, `+${point.horizon}`)),
    cone.slice(1).map((point) => [point.stop.low, point.stop.high].map((price) => [
      svg("circle", { cx: point.x, cy: y(price), r: point === chosen ? 4 : 2 }),
      point === chosen && svg("line", { x1: point.x, x2: right, y1: y(price), y2: y(price) }),
    ])),
    chosen && svg("line", { x1: chosen.x, x2: chosen.x, y1: y(chosen.stop.low), y2: y(chosen.stop.high) }));
}

// Round prices, no finer than the instrument's own.
function ticks(low, high, decimals) {
  const rough = Math.max((high - low) / 7, 10 ** -decimals), unit = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((n) => n * unit).find((size) => size >= rough), first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

// Labels are counted from the newest bar, so that they move with the candles.
function timeAxis({ bars, timeframe }, { x, step, first, last, right }, height) {
  const text = (bar) => (isIntraday(timeframe) ? minute(bar.time).slice(5) : bar.time.slice(0, 10));
  const room = 11 * CHARACTER, every = Math.ceil((room + 24) / step), newest = bars.length - Math.ceil((room + 8) / step) - 1;
  return bars.slice(first, last + 1).map((bar, offset) => {
    const n = first + offset;
    return n <= newest && (newest - n) % every === 0 && x(n) >= 0 && x(n) + room < right && [
      svg("line", { class: "grid", x1: x(n), x2: x(n), y1: 0, y2: height - 6 }),
      svg("text", { x: x(n) + 4, y: height - 6 }, text(bar)),
    ];
  });
}

// Candles, each behind the band that was forecast for its close, and then the next band.

import { minute, price, svg } from "./elements.js";

const AXIS = 64, BOTTOM = 22, SLOT = 11;

export function candles(allBars, rows, next, width) {
  const height = width < 500 ? 240 : 320;
  const count = Math.max(2, Math.floor((width - AXIS) / SLOT) - 3);
  const bars = allBars.slice(-count);
  const issued = new Map(rows.map((row) => [row.bar_time, row]));
  const before = (n) => issued.get(allBars[allBars.length - bars.length + n - 1]?.time);
  const level = (row, quantile) => row.close * Math.exp(row[quantile]);

  const prices = bars.flatMap((bar, n) => [
    bar.low, bar.high, ...(before(n) ? [level(before(n), "q10"), level(before(n), "q90")] : []),
  ]);
  if (next) prices.push(level(next, "q05"), level(next, "q95"));
  const margin = (Math.max(...prices) - Math.min(...prices)) * 0.04 || prices[0] * 0.001;
  const low = Math.min(...prices) - margin, high = Math.max(...prices) + margin;
  const step = (width - AXIS) / (bars.length + 3);
  const x = (n) => (n + 0.5) * step;
  const y = (value) => ((high - value) / (high - low)) * (height - BOTTOM);
  const box = (centre, breadth, a, b, kind) => svg("rect", {
    class: kind, x: centre - breadth / 2, width: breadth, y: y(Math.max(a, b)), height: Math.abs(y(a) - y(b)) || 0.5,
  });

  const grid = [0.1, 0.3, 0.5, 0.7, 0.9].map((share) => low + share * (high - low)).flatMap((value) => [
    svg("line", { class: "grid", x1: 0, x2: width - AXIS, y1: y(value), y2: y(value) }),
    svg("text", { x: width - AXIS + 8, y: y(value) + 4 }, price(value)),
  ]);
  const every = Math.ceil(150 / step);
  const times = bars.map((bar, n) =>
    n % every === 0 && x(n) < width - AXIS - 130 && svg("text", { x: n * step, y: height - 4 }, minute(bar.time)));
  const bands = bars.map((_, n) =>
    before(n) && box(x(n), step, level(before(n), "q10"), level(before(n), "q90"), "band"));
  const bodies = bars.map((bar, n) => svg("g", { class: `candle ${bar.close < bar.open ? "down" : "up"}` },
    svg("title", {}, `${minute(bar.time)}  ${[bar.open, bar.high, bar.low, bar.close].map(price).join("  ")}`),
    svg("line", { x1: x(n), x2: x(n), y1: y(bar.high), y2: y(bar.low) }),
    box(x(n), Math.min(step * 0.45, 12), bar.open, bar.close, "")));
  const centre = x(bars.length + 1);
  const ahead = !next ? [] : [
    ...[["q05", "q95"], ["q10", "q90"], ["q25", "q75"]].map(([from, to]) =>
      box(centre, step * 2, level(next, from), level(next, to), "next")),
    svg("text", { x: centre, y: height - 4, "text-anchor": "middle" }, "next"),
  ];
  const label = "Candles with their forecast bands";
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, grid, times, bands, bodies, ahead);
}

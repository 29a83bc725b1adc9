// One series' bars and the forecasts that were issued for them, loaded as far back as is needed.

import { barSeconds, decimalsOf, isIntraday, iso, seconds } from "./format.js";
import { get, pathOf } from "./service.js";

const PAGE_BARS = 300, MOST_BARS = 10_000;
// A day's bar is labelled with its local date. In any zone, this long after the middle of its
// session falls on the same date in UTC.
const PAST_MIDDLE_SECONDS = 5400;

export class History {
  bars = [];
  decimals = 0;
  #rows = new Map(); // by bar_time
  #bands = new Map(); // by the time of the bar that they were for
  #rowsThrough = "";
  #complete = false;
  #queue = Promise.resolve();

  constructor(series) {
    this.path = pathOf(series);
    this.timeframe = series.timeframe;
  }

  indexOf = (time) => this.bars.findLastIndex((bar) => bar.time === time);

  // The 80% band that was forecast for a bar's close, if any was.
  bandOf = (bar) => this.#bands.get(bar.time);

  // `lastRow` is the bar_time of the series' newest forecast.
  loadNewest = (lastRow) => this.#inTurn(async () => {
    const newest = await get(`v1/bars/${this.path}?limit=${PAGE_BARS}`);
    const start = this.indexOf(newest[0]?.time), held = this.bars.slice(start);
    const unchanged = start >= 0 && JSON.stringify(held) === JSON.stringify(newest.slice(0, held.length));
    const from = unchanged && this.#rowsThrough >= newest[0].time ? this.#rowsThrough : newest[0]?.time;
    if (from && lastRow && !(unchanged && lastRow === this.#rowsThrough)) await this.#loadRows(from, lastRow);
    else if (unchanged && held.length === newest.length) return;
    this.#rowsThrough = lastRow ?? "";
    this.#complete &&= unchanged;
    // After a correction or a split, the older bars that are held may be wrong too.
    this.#keep([...(unchanged ? this.bars.slice(0, start) : []), ...newest]);
    const prices = newest.slice(-50).flatMap((bar) => [bar.open, bar.high, bar.low, bar.close]);
    this.decimals = decimalsOf(prices);
  });

  // Walks back in spans of time that grow across nights and gaps. Says whether it found any bars.
  loadAtLeast = (count) => this.#inTurn(async () => {
    if (this.#complete || !this.bars.length || this.bars.length >= count) return false;
    const first = this.bars[0].time, length = barSeconds(this.timeframe);
    let end = seconds(first) - 1, older = [];
    const [oldest] = await get(`v1/bars/${this.path}?end=${iso(end)}&limit=1`);
    const limit = oldest ? seconds(oldest.time) : Infinity;
    for (let span = PAGE_BARS; end >= limit && older.length < PAGE_BARS; span = Math.min(2 * span, MOST_BARS / 2)) {
      const start = Math.max(limit, end - span * length);
      older = [...(await get(`v1/bars/${this.path}?start=${iso(start)}&end=${iso(end)}&limit=${MOST_BARS}`)), ...older];
      end = start - 1;
    }
    if (older.length) await this.#loadRows(older[0].time, first);
    this.#complete = end < limit;
    this.#keep([...older, ...this.bars]);
    return older.length > 0;
  });

  // Reads these held bars again, if any is older than those that `loadNewest` reads.
  reload = (bars) => this.#inTurn(async () => {
    if (!bars.some((bar) => bar.time < this.bars.at(-PAGE_BARS)?.time && bar.time >= this.bars[0].time)) return;
    const start = bars[0].time, end = bars.at(-1).time;
    const stored = await get(`v1/bars/${this.path}?start=${start}&end=${end}&limit=${MOST_BARS}`);
    this.#keep([...this.bars.filter((bar) => bar.time < start), ...stored, ...this.bars.filter((bar) => bar.time > end)]);
  });

  #inTurn(work) {
    return (this.#queue = this.#queue.then(work, work));
  }

  async #loadRows(start, end) {
    const rows = await get(`v1/forecasts/${this.path}/history?start=${start}&end=${end}&limit=${MOST_BARS}`);
    for (const row of rows) this.#rows.set(row.bar_time, { target: this.#targetOf(row), low: row.q10, high: row.q90 });
  }

  // An instant within the bar that a row was for, on the scale of the bars' labels.
  #targetOf(row) {
    const opens = seconds(row.target_time);
    return isIntraday(this.timeframe) ? opens : (opens + seconds(row.expires_at)) / 2 + PAST_MIDDLE_SECONDS;
  }

  // A band starts from the stored close, so that it stays with its candle after a split.
  #keep(bars) {
    const length = barSeconds(this.timeframe), times = bars.map((bar) => seconds(bar.time));
    this.bars = bars;
    this.#bands.clear();
    bars.forEach(({ time, close }, n) => {
      const row = this.#rows.get(time);
      if (!row) return;
      let target = n;
      while (times[target + 1] <= row.target) target++;
      if (target === n || row.target >= times[target] + length) return;
      this.#bands.set(bars[target].time, { low: close * Math.exp(row.low), high: close * Math.exp(row.high) });
    });
  }
}

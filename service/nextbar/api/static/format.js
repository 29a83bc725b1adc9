// Spells prices, percentages and times.

export const NONE = "–";

const UNITS = { m: [60, "minute"], h: [3600, "hour"], d: [86400, "day"], wk: [604800, "week"] };
const formats = new Map();

export function number(value, digits = 0) {
  if (!formats.has(digits)) {
    formats.set(digits, new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }));
  }
  return value == null ? NONE : formats.get(digits).format(value);
}

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share, digits = 1) => (share == null ? NONE : `${number(100 * share, digits)}%`);
export const size = (share) => percent(share, share < 0.001 ? 3 : 2);
export const change = (share) => (share == null ? NONE : (share < 0 ? "−" : "+") + size(Math.abs(share)));

// The decimals that show `value` to so many significant digits.
const decimalsFor = (value, digits) =>
  (value > 0 ? Math.min(20, Math.max(0, digits - 1 - Math.floor(Math.log10(value)))) : 0);

// The decimals that show the width of a forecast's band to so many digits.
export const decimalsToResolve = (row, digits) => (row ? decimalsFor(row.close * (row.q95 - row.q05), digits) : 0);

// The decimals that an instrument is quoted in. Some sources send 32-bit floats, so that is the
// test of equality beyond the cents. Prices that were never rounded, such as adjusted ones, get six digits.
export function decimalsOf(prices) {
  for (let digits = 0; digits <= Math.max(2, decimalsFor(prices.at(-1), 7)); digits++) {
    const read = digits < 2 ? Number : Math.fround;
    if (prices.every((price) => read(price.toFixed(digits)) === read(price))) return digits;
  }
  return Math.max(2, decimalsFor(prices.at(-1), 6));
}

export const seconds = (time) => Date.parse(time) / 1000;
export const iso = (time) => new Date(1000 * time).toISOString();
export const minute = (time) => time.slice(0, 16).replace("T", " ");

const unitOf = (timeframe) => UNITS[timeframe.replace(/\d+/, "")];
export const barSeconds = (timeframe) => parseInt(timeframe) * unitOf(timeframe)[0];
export const isIntraday = (timeframe) => barSeconds(timeframe) < UNITS.d[0];
export const barTime = (time, timeframe) => (isIntraday(timeframe) ? `${minute(time)} UTC` : time.slice(0, 10));
export const period = (bars, timeframe) =>
  `${counted(bars, "bar")} (${counted(bars * parseInt(timeframe), unitOf(timeframe)[1])})`;

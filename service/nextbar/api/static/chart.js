// The chart's view: zooming, panning, and the values of the candle that is pointed at.

import { $, html, update } from "./elements.js";
import { barTime, number } from "./format.js";
import { layout, plot } from "./plot.js";

const FEWEST_BARS = 10, MOST_BARS = 600, BAR_PIXELS = 9, ZOOM = 1.4;

const chart = $("chart"), pointers = new Map();
let scene, place, newest, cursor, count, back, scheduled = false;

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export function showChart(next) {
  const { history } = next, another = history !== scene?.history;
  if (another) [back, cursor] = [0, null];
  else if (back > 0) back += history.bars.filter((bar) => bar.time > newest).length; // the view stays put
  scene = next;
  newest = history.bars.at(-1)?.time;
  draw();
}

export const barsInView = (history) => (place && history === scene.history ? history.bars.slice(place.first, place.last + 1) : []);

function draw() {
  const { history } = scene, { bars } = history, { clientWidth: width, clientHeight: height } = chart;
  if (!bars.length || !width) return;
  count = clamp(count ?? (0.65 * width) / BAR_PIXELS, FEWEST_BARS, MOST_BARS);
  back = clamp(back, 0, Math.max(0, bars.length - count));
  place = layout(scene, { count, back }, width);
  const pointed = history.indexOf(cursor);
  chart.replaceChildren(plot(scene, place, pointed, width, height));
  $("readout").ariaLive = pointed >= 0 && chart.matches(":focus-visible") ? "polite" : "off";
  update($("readout"), readout(bars[pointed < 0 ? place.last : pointed]));
}

function readout(bar) {
  const { history, decimals } = scene, band = history.bandOf(bar), price = (value) => number(value, decimals);
  const values = {
    Bar: barTime(bar.time, history.timeframe),
    Open: price(bar.open), High: price(bar.high), Low: price(bar.low), Close: price(bar.close),
    "80% band forecast for its close": band ? `${price(band.low)} to ${price(band.high)}` : "none was made",
  };
  return Object.entries(values).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
}

function redraw() {
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    draw();
  });
}

// Older bars are fetched before the view reaches them. If that fails, the next move tries again,
// and the page's own polling reports the cause.
function move(bars, factor = 1) {
  count = clamp(count * factor, FEWEST_BARS, MOST_BARS);
  back = Math.max(0, back + bars);
  scene.history.loadAtLeast(back + 2 * count).then((found) => found && move(0), () => {});
  redraw();
}

function pointAt(index) {
  cursor = scene.history.bars[index]?.time;
  redraw();
}

function stepCursor(step) {
  const { history } = scene, from = history.indexOf(cursor);
  const index = clamp((from < 0 ? place.last : clamp(from, place.first, place.last)) + step, 0, history.bars.length - 1);
  move(index <= place.first || index >= place.last ? -step : 0);
  pointAt(index);
}

function jump(bars) {
  cursor = null;
  move(bars);
}

const ACTIONS = {
  ArrowLeft: () => stepCursor(-1),
  ArrowRight: () => stepCursor(1),
  PageUp: () => jump(0.8 * count),
  PageDown: () => jump(-0.8 * count),
  End: () => jump(-Infinity),
  "+": () => move(0, 1 / ZOOM),
  "=": () => move(0, 1 / ZOOM),
  "-": () => move(0, ZOOM),
};

for (const button of $("chart-buttons").children) button.onclick = ACTIONS[button.value];

chart.onkeydown = (event) => {
  if (!ACTIONS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  ACTIONS[event.key]();
};

// The wheel alone scrolls the page. A pinch on a touchpad arrives as the wheel with Ctrl.
chart.addEventListener("wheel", (event) => {
  if (event.ctrlKey || event.metaKey) move(0, ZOOM ** clamp(event.deltaY / 100, -1, 1));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) move(-event.deltaX / place.step);
  else return;
  event.preventDefault();
}, { passive: false });

const offsetOf = (event) => event.clientX - chart.getBoundingClientRect().left;
const spread = () => Math.max(20, Math.max(...pointers.values()) - Math.min(...pointers.values()));

chart.onpointerdown = (event) => {
  chart.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event.clientX);
  pointAt(place.indexAt(offsetOf(event)));
};

// One pointer drags, and two pinch.
chart.onpointermove = (event) => {
  if (!pointers.has(event.pointerId)) return pointAt(place.indexAt(offsetOf(event)));
  const moved = event.clientX - pointers.get(event.pointerId), before = spread();
  pointers.set(event.pointerId, event.clientX);
  move(moved / place.step / pointers.size, before / spread());
};

chart.onpointerup = chart.onpointercancel = (event) => pointers.delete(event.pointerId);
chart.onpointerleave = (event) => event.pointerType === "mouse" && pointAt(-1);
new ResizeObserver(() => scene && redraw()).observe(chart);

// The watchlist: every series' close and stops, filtered and sorted, and a count of those in trouble.

import { $, cell, heading, html, small, update } from "./elements.js";
import { counted, decimalsOf, decimalsToResolve, number, percent, size } from "./format.js";
import { DOWN, UP, touchPrice } from "./levels.js";
import { isCurrent, nameOf, pathOf } from "./service.js";
import { needsAttention, stateBadge, stateName, stateOf } from "./states.js";

const PAGE = 100;

const names = new Intl.Collator("en", { numeric: true }), opened = new Map();
let scene, sort, sign = 1, onlyTroubled = false, shown = PAGE, ranks = new Map();

// A series' bars tell its precision. Until it is opened there is only its close, so it gets ample.
export const noteDecimals = (name, decimals) => opened.set(name, decimals);

export function showWatchlist(next) {
  scene = next;
  // Rows do not change places under a pointer, the keyboard's focus or a selection.
  const list = $("watchlist"), selection = getSelection();
  draw(list.matches(":hover, :has(:focus-visible)") || (!selection.isCollapsed && list.contains(selection.anchorNode)));
}

function draw(keepOrder) {
  const { choice, now } = scene, all = scene.series.map(entryOf), wanted = $("filter").value.trim().toLowerCase();
  const troubled = all.filter((entry) => needsAttention(entry.series));
  onlyTroubled &&= troubled.length > 0;
  const found = (onlyTroubled ? troubled : all).filter(({ name, series, state }) =>
    `${name} ${series.symbol} ${series.timeframe} ${stateName(state)}`.toLowerCase().includes(wanted));
  const rank = (entry) => ranks.get(entry.name) ?? ranks.size;
  if (sort) found.sort(keepOrder ? (a, b) => rank(a) - rank(b) : compare);
  ranks = new Map(found.map((entry, n) => [entry.name, n]));
  update($("watchlist"), found.slice(0, shown).map(tableRow));
  update($("watchlist-note"), found.length
    ? `Stops with a ${percent(choice.stop, 0)} chance of a touch within ${counted(scene.horizon, "bar")}.` : "No series.");
  update($("more"), `Show more (${number(found.length - shown)} left)`);
  $("more").hidden = found.length <= shown;
  update($("attention"), `${number(troubled.length)} of ${number(all.length)} ${troubled.length === 1 ? "needs" : "need"} attention`);
  Object.assign($("attention"), { hidden: !now || !troubled.length, ariaPressed: onlyTroubled });
}

function entryOf(series) {
  const name = nameOf(series), row = scene.rows.get(name), current = isCurrent(row, scene.now) ? row : null;
  const [long, short] = [DOWN, UP].map((way) => touchPrice(current, scene.choice.stop, way));
  return { name, series, row, long, short, state: stateOf(series, row, current), close: row?.close, move: current?.volatility };
}

// Missing values go last in either order.
function compare(a, b) {
  if (sort === "name") return sign * names.compare(a.name, b.name);
  return (a[sort] == null) - (b[sort] == null) || sign * (a[sort] - b[sort]) || 0;
}

function tableRow({ name, series, row, state, close, long, short, move }) {
  const decimals = opened.get(name) ?? (row && Math.max(decimalsOf([close]), decimalsToResolve(row, 3)));
  const link = html("a", { href: `#${pathOf(series)}`, "aria-current": name === scene.chosen || null }, series.symbol, " ", small(series.timeframe));
  return html("tr", { "data-key": name },
    heading("row", link, scene.now && (state === "ok" ? !row && small(`no ${scene.horizon}-bar forecast`) : stateBadge(state))),
    [close, long, short].map((price) => cell(number(price, decimals))), cell(size(move)));
}

for (const button of $("columns").querySelectorAll("button")) {
  button.onclick = () => {
    [sort, sign] = [button.value, sort === button.value ? -sign : 1];
    for (const column of $("columns").children) column.ariaSort = null;
    button.parentNode.ariaSort = sign > 0 ? "ascending" : "descending";
    draw();
  };
}

$("filter").oninput = () => draw();
$("to-watchlist").onclick = () => $("list").scrollIntoView();

$("more").onclick = () => {
  shown += PAGE;
  draw();
};

$("attention").onclick = () => {
  onlyTroubled = !onlyTroubled;
  $("filter").value = "";
  draw();
  $("list").scrollIntoView({ block: "nearest" });
};

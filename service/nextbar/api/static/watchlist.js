// The watchlist: every series' close and stops, filtered and sorted, and a count of those in trouble.

import { $, cell, heading, html, small, update } from "./elements.js";
import { counted, decimalsOf, decimalsToResolve, number, percent, size } from "./format.js";
import { DOWN, UP, touchPrice } from "./levels.js";
import { isCurrent, nameOf, pathOf } from "./service.js";
import { inTrouble, missedBadge, signalBadge, stateBadge, stateName, stateOf } from "./states.js";

const PAGE = 100;
// By the id of the button that turns each on.
const FILTERS = {
  attention: {
    keeps: ({ series }) => inTrouble(series) || series.stops_missed, name: "that need attention",
    label: (count, all) => `${number(count)} of ${number(all)} ${count === 1 ? "needs" : "need"} attention`,
  },
  signals: { keeps: ({ signal }) => signal, name: "with a signal", label: (count) => counted(count, "signal") },
};

const names = new Intl.Collator("en", { numeric: true }), opened = new Map();
let scene, sort, sign = 1, only, shown = PAGE, ranks = new Map();

// A series' bars tell its precision. Until it is opened there is only its close, so it gets ample.
// They also hold any correction of the close that a forecast was made from.
export const noteOpened = (name, facts) => opened.set(name, facts);

export function showWatchlist(next) {
  scene = next;
  // Rows do not change places under a pointer, the keyboard's focus or a selection.
  const list = $("watchlist"), selection = getSelection();
  draw(list.matches(":hover, :has(:focus-visible)") || (!selection.isCollapsed && list.contains(selection.anchorNode)));
}

function draw(keepOrder) {
  const { choice, now } = scene, all = scene.series.map(entryOf), wanted = $("filter").value.trim().toLowerCase();
  for (const [id, filter] of Object.entries(FILTERS)) {
    const count = all.filter(filter.keeps).length;
    update($(id), filter.label(count, all.length));
    Object.assign($(id), { hidden: !now || !count, ariaPressed: only === filter });
  }
  const found = all.filter(only?.keeps ?? Boolean).filter(({ name, series, state }) =>
    `${name} ${series.symbol} ${series.timeframe} ${stateName(state)}`.toLowerCase().includes(wanted));
  const rank = (entry) => ranks.get(entry.name) ?? ranks.size;
  if (sort) found.sort(keepOrder ? (a, b) => rank(a) - rank(b) : compare);
  ranks = new Map(found.map((entry, n) => [entry.name, n]));
  update($("watchlist"), found.slice(0, shown).map(tableRow));
  update($("watchlist-note"), only && html("b", {}, `Only series ${only.name} are listed. `), found.length
    ? `Stops with a ${percent(choice.stop, 0)} chance of a touch within ${counted(scene.horizon, "bar")}.`
    : wanted ? `None matches “${$("filter").value.trim()}”.` : "There are none.");
  $("show-all").hidden = !only;
  update($("more"), `Show more (${number(found.length - shown)} left)`);
  $("more").hidden = found.length <= shown;
}

function entryOf(series) {
  const name = nameOf(series), row = scene.rows.get(name), current = isCurrent(row, scene.now) ? row : null;
  const [long, short] = [DOWN, UP].map((way) => touchPrice(current, scene.choice.stop, way));
  const next = scene.nextRows.get(name), bar = opened.get(name)?.bar;
  return {
    name, series, row, next, long, short, move: current?.volatility, state: stateOf(series, next, scene.now),
    close: next && bar?.time >= next.bar_time ? bar.close : next?.close, signal: isCurrent(next, scene.now) ? next.signal : 0,
  };
}

// Missing values go last in either order.
function compare(a, b) {
  if (sort === "name") return sign * names.compare(a.name, b.name);
  return (a[sort] == null) - (b[sort] == null) || sign * (a[sort] - b[sort]) || 0;
}

function tableRow({ name, series, row, next, state, signal, close, long, short, move }) {
  const decimals = opened.get(name)?.decimals ?? (next && Math.max(decimalsOf([close]), decimalsToResolve(row ?? next, 3)));
  const symbol = series.symbol.split(/(?=\/)/).map((part) => [part, html("wbr")]); // a long pair breaks at its slash
  const link = html("a", { href: `#${pathOf(series)}`, "aria-current": name === scene.chosen || null }, symbol, " ", small(series.timeframe));
  return html("tr", { "data-key": name },
    heading("row", link, scene.now && [
      state === "ok" ? !row && small(`no ${scene.horizon}-bar forecast`) : stateBadge(state),
      signal && signalBadge(signal), series.stops_missed && missedBadge(),
    ]),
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

$("show-all").onclick = () => {
  only = null;
  draw();
};

for (const [id, filter] of Object.entries(FILTERS)) {
  $(id).onclick = () => {
    only = only === filter ? null : filter;
    $("filter").value = "";
    draw();
    $("list").scrollIntoView({ block: "nearest" });
  };
}

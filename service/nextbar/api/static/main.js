// Keeps the watchlist and the chosen series up to date.

import { change, html, price, signalBadge, stateBadge } from "./elements.js";
import { cards } from "./series.js";
import { TokenNeeded, get, listen, pathOf } from "./service.js";

const SHOWN = 100; // of a longer watchlist; the filter finds the rest
const REFRESH_MS = 10_000; // states and expiry change without a new row
const DEMOS = { simulated: "simulated market", recorded: "recorded bars" };

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const links = new Map();
let watchlist = new Map(), rows = new Map(), detail = null, drawing = false, loads = 0;

const byPath = (items) => new Map(items.map((item) => [pathOf(item), item]));
const chosen = () => (watchlist.has(location.hash.slice(1)) ? location.hash.slice(1) : watchlist.keys().next().value);

async function loadWatchlist() {
  [watchlist, rows] = (await Promise.all([get("v1/series?brief=true"), get("v1/forecasts")])).map(byPath);
  redraw();
  await loadChosen();
}

async function loadChosen() {
  const path = chosen(), load = ++loads;
  if (!path) return;
  const [series, bars] = await Promise.all([get(`v1/series/${path}`), get(`v1/bars/${path}?limit=120`)]);
  const history = bars.length ? await get(`v1/forecasts/${path}/history?start=${bars[0].time}`) : [];
  if (path !== chosen() || load < detail?.load) return;
  detail = { path, load, series, bars, history };
  watchlist.set(path, series);
  redraw();
}

function onRow(row) {
  const path = pathOf(row);
  rows.set(path, row);
  if (row.status === "ok" && watchlist.has(path)) watchlist.get(path).state = "ok";
  if (path === chosen()) loadChosen().catch(showTrouble);
  else redraw();
}

function redraw() {
  if (!drawing) requestAnimationFrame(draw);
  drawing = true;
}

function draw() {
  drawing = false;
  const demo = DEMOS[watchlist.values().next().value?.source];
  Object.assign($("demo"), { hidden: !demo, textContent: demo ?? "" });
  const wanted = $("filter").value.trim().toLowerCase();
  const found = [...watchlist].filter(([, s]) => `${s.symbol} ${s.timeframe} ${s.state}`.toLowerCase().includes(wanted));
  // Links are kept from one drawing to the next, or a click that spans two would be lost.
  const shown = found.slice(0, SHOWN).map(link), list = $("watchlist");
  if (shown.length !== list.children.length || shown.some((node, n) => node !== list.children[n])) list.replaceChildren(...shown);
  const more = found.length ? `${found.length - SHOWN} more; use the filter.` : "No series.";
  Object.assign($("more"), { hidden: found.length > 0 && found.length <= SHOWN, textContent: more });
  if (detail) $("series").replaceChildren(...cards(detail, rows.get(detail.path), $("series").clientWidth - 34));
}

function link([path, series]) {
  const node = links.get(path) ?? links.set(path, html("a", { href: `#${path}` })).get(path);
  const row = rows.get(path);
  if (path === chosen()) node.setAttribute("aria-current", "true");
  else node.removeAttribute("aria-current");
  node.replaceChildren(
    html("span", {}, html("b", {}, series.symbol), " ", html("span", { class: "soft" }, series.timeframe)),
    row && series.state === "ok" ? signalBadge(row) : stateBadge(series),
    html("span", { class: "soft" }, row ? `${change(row.q10)} to ${change(row.q90)}` : "no forecast yet"),
    html("span", { class: "soft" }, row && price(row.close)));
  return node;
}

function showTrouble(error) {
  Object.assign($("connection"), { className: "", textContent: error instanceof TokenNeeded ? "signed out" : "reconnecting" });
}

function askForToken() {
  main.hidden = true;
  $("sign-in").hidden = false;
  $("refused").hidden = !sessionStorage.getItem("token");
  $("token").focus();
  return new Promise((resolve) => {
    $("sign-in").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("token", $("token").value.trim());
      $("sign-in").hidden = true;
      resolve();
    };
  });
}

async function refresh() {
  await loadWatchlist();
  Object.assign($("connection"), { className: "live", textContent: "live" });
}

$("filter").oninput = window.onresize = redraw;
window.onhashchange = () => loadChosen().catch(showTrouble);
for (;;) {
  let timer, trouble;
  await listen(() => {
    main.hidden = false;
    timer = setInterval(() => refresh().catch(showTrouble), REFRESH_MS);
    return refresh().catch(showTrouble);
  }, onRow).catch((error) => (trouble = error));
  clearInterval(timer);
  showTrouble(trouble);
  await (trouble instanceof TokenNeeded ? askForToken() : new Promise((resolve) => setTimeout(resolve, 2000)));
}

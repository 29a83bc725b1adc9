// Polls the service, and shows forecasts only while it answers.

import { barsInView } from "./chart.js";
import { choiceFor, chosenName, onChoice, readAddress, writeAddress } from "./choices.js";
import { $, html, update } from "./elements.js";
import { decimalsToResolve, iso, minute } from "./format.js";
import { History } from "./history.js";
import { showMessage, showSeries } from "./series.js";
import { Refusal, TokenNeeded, find, get, nameOf, pathOf } from "./service.js";
import { noteOpened, showWatchlist } from "./watchlist.js";

const POLL_MS = 1500;
const LIST_MS_PER_SERIES = 15; // a long watchlist is read less often, so a tab's load on the service is bounded
const TRUSTED_MS = 15_000; // an older answer, as after sleep or in a hidden tab, is not shown as current

let list, opened, lookedUp, now, trouble, answeredAt = 0, wake = () => {}, again = false;

const choice = () => choiceFor(opened?.series);
const listed = (name) => list.series.find((series) => nameOf(series) === name);

async function poll() {
  const began = Date.now(), health = await get("healthz");
  const unlisted = () => chosenName() !== lookedUp && !listed(chosenName()); // it may have just been added
  const due = !list || unlisted() || Math.abs(began - list.readAt) >= LIST_MS_PER_SERIES * list.series.length;
  if (due) {
    const [series, readiness] = await Promise.all([get("v1/series?brief=true"), get("readyz")]);
    list = { rows: new Map(), nextRows: new Map(), horizon: 1, ...list, series, readiness, readAt: began };
  }
  if (!location.hash && list.series.length) history.replaceState(null, "", `#${pathOf(list.series[0])}`);
  const name = chosenName();
  opened = await open(listed(name));
  lookedUp = name;
  const { asked } = choice();
  if (due || asked !== list.asked) {
    const [nextRows, rows = nextRows] = await Promise.all([...new Set([1, asked])].map(latestRows));
    Object.assign(list, { asked, nextRows }, rows.size ? { horizon: asked, rows } : { horizon: 1, rows: nextRows });
  }
  for (const row of opened?.rows ?? []) {
    if (row.horizon === 1) list.nextRows.set(name, row);
    if (row.horizon === list.horizon) list.rows.set(name, row);
  }
  [now, answeredAt, trouble] = [health.now, began, null];
}

async function latestRows(horizon) {
  const rows = (await find(`v1/forecasts?horizon=${horizon}`, 404, 422)) ?? [];
  return new Map(rows.map((row) => [nameOf(row), row]));
}

async function open(summary) {
  const path = summary && pathOf(summary), series = summary && (await find(`v1/series/${path}`, 404));
  if (!series) return null;
  const horizons = series.state === "warming_up" ? [] : series.horizons;
  const rows = (await Promise.all(horizons.map((bars) => find(`v1/forecasts/${path}?horizon=${bars}`, 404, 503)))).filter(Boolean);
  const history = opened?.history.path === path ? opened.history : new History(series);
  await history.loadNewest(rows[0]?.bar_time);
  await history.reload(barsInView(history));
  const decimals = Math.max(history.decimals, decimalsToResolve(rows[0], 1));
  if (rows.length) noteOpened(nameOf(series), { decimals, bar: history.bars.at(-1) });
  Object.assign(summary, { state: series.state, detail: series.detail, stops_missed: series.stops_missed });
  return { series, rows, history, decimals };
}

function draw() {
  const trusted = !trouble && Date.now() - answeredAt < TRUSTED_MS ? now : null, name = chosenName();
  const cause = trouble instanceof Refusal ? `The service is in trouble: ${trouble.message}.` : "The service is not answering.";
  const since = answeredAt ? ` Its last answer came at ${minute(iso(answeredAt / 1000))} UTC.` : "";
  update($("notice"), trouble && [html("b", {}, cause), ` No forecast is current.${since} The page keeps trying.`]);
  update($("connection"), trusted ? `Live, ${minute(now)} UTC` : trouble ? "Offline" : "Connecting");
  $("connection").className = trusted ? "up" : "warn";
  document.title = `${trouble ? "Offline · " : ""}${name && `${name} · `}nextbar`;
  $("main").hidden = !now;
  if (!now) return;
  const { problems, warnings } = list.readiness;
  update($("warnings"), trusted && [...problems, ...warnings].map((text) => html("p", {}, html("b", {}, "Service: "), text)));
  showWatchlist({ ...list, chosen: name, choice: choice(), now: trusted });
  if (opened && nameOf(opened.series) === name) {
    writeAddress(choice());
    showSeries(opened, choice(), trusted);
  } else if (name !== lookedUp) showMessage(name, "Loading…");
  else if (name) showMessage(`${name} is not followed`, "Choose a series from the watchlist, or add this one to the service's settings.");
  else showMessage("No series is followed", "List one in the service's settings, or add it with PUT /v1/series/SYMBOL/TIMEFRAME.");
}

async function askForToken() {
  now = trouble = null;
  draw();
  $("sign-in").hidden = false;
  $("refused").hidden = !sessionStorage.getItem("token");
  $("token").focus();
  await new Promise((resolve) => {
    $("sign-in").onsubmit = (event) => resolve(event.preventDefault());
  });
  sessionStorage.setItem("token", $("token").value.trim());
  $("sign-in").reset();
  $("sign-in").hidden = true;
}

function pollNow() {
  again = true;
  wake();
  draw();
}

readAddress();
onChoice(pollNow);
window.onhashchange = () => {
  readAddress();
  scrollTo(0, 0);
  pollNow();
};
document.onvisibilitychange = pollNow;
setInterval(() => Date.now() - answeredAt >= TRUSTED_MS && draw(), 1000);

for (;;) {
  again = false;
  if (!document.hidden) await poll().catch((error) => (trouble = error));
  if (trouble instanceof TokenNeeded) {
    await askForToken();
    continue;
  }
  draw();
  if (!again) await new Promise((resolve) => setTimeout((wake = resolve), POLL_MS));
}

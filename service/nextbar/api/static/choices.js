// What the reader chose to see. The address holds all of it, so a shared link shows the same.

import { $ } from "./elements.js";

const LABELS = { horizon: "horizon", stop: "stop's chance", target: "target's chance", span: "span of forecasts" };
const USUAL_HORIZON = 5;

const wanted = JSON.parse(localStorage.getItem("choice")) ?? {};
let refused = [];

const address = () => location.hash.slice(1).split("?");

export function chosenName() {
  try {
    return decodeURIComponent(address()[0]);
  } catch {
    return address()[0];
  }
}

// A link's choices come before those that this browser remembers.
export function readAddress() {
  const asked = [...new URLSearchParams(address()[1])].filter(([id]) => Object.hasOwn(LABELS, id));
  const offered = ([id, value]) => (id === "horizon" ? /^[1-9]\d*$/.test(value) : [...$(id).options].some((option) => option.value === value));
  refused = asked.filter((pair) => !offered(pair)).map(([id, value]) => `The link's ${LABELS[id]}, “${value}”, is not one of the choices.`);
  Object.assign(wanted, Object.fromEntries(asked.filter(offered)));
  for (const [id, value] of Object.entries(wanted)) if (id !== "horizon") $(id).value = value;
}

export function writeAddress({ asked, stop, target, span }) {
  wanted.horizon = asked; // what was shown holds for the next series too
  const hash = `#${address()[0]}?${new URLSearchParams({ horizon: asked, stop, target, ...(span === "recent" && { span }) })}`;
  if (hash !== location.hash) history.replaceState(null, "", hash);
}

// `asked` is the horizon that was chosen, and `horizon` the one that the series can show.
export function choiceFor(series) {
  const has = (bars) => !series || series.horizons.includes(bars);
  const asked = Number(wanted.horizon ?? (has(USUAL_HORIZON) ? USUAL_HORIZON : 1));
  return {
    asked, horizon: has(asked) ? asked : 1, stop: Number($("stop").value), target: Number($("target").value), span: $("span").value,
    notes: has(asked) ? refused : [...refused, `This series has no ${asked}-bar forecast, so its next bar is shown.`],
  };
}

export function onChoice(act) {
  for (const id of Object.keys(LABELS)) {
    $(id).onchange = () => {
      [wanted[id], refused] = [$(id).value, []];
      localStorage.setItem("choice", JSON.stringify(wanted));
      act();
    };
  }
}

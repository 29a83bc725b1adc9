// Builds elements and spells numbers. Text is only ever added as text, never as markup.

const filled = (node, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
};

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (text, tone) => html("span", { class: `badge ${tone}` }, text);

export const fixed = (value, digits) => value?.toFixed(digits) ?? "–";
export const percent = (value, digits = 1) => (value == null ? "–" : `${fixed(100 * value, digits)}%`);
export const size = (value) => percent(value, Math.abs(value) < 0.001 ? 3 : 2);
export const change = (value) => (value == null ? "–" : (value < 0 ? "−" : "+") + size(Math.abs(value)));
export const minute = (time) => time.slice(0, 16).replace("T", " ");

export function price(value) {
  const digits = Math.min(12, Math.max(2, 4 - Math.floor(Math.log10(value))));
  return value.toFixed(digits).replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

export function signalBadge(row) {
  return badge(...[["▼ short", "down"], ["flat", "soft"], ["▲ long", "up"]][row.signal + 1]);
}

export function stateBadge(series) {
  const tone = { ok: "up", failing: "down" }[series.state] ?? "warn";
  return badge(series.state.replace("_", " "), tone);
}

// Builds and updates elements. Text is only ever added as text, never as markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (text, tone) => html("span", { class: `badge ${tone}` }, text);
export const soft = (text) => html("p", { class: "soft" }, text);
export const small = (text) => html("small", {}, text);
export const cell = (...children) => html("td", {}, children);
export const heading = (scope, ...children) => html("th", { scope }, children);
export const tableRow = (name, cells) => html("tr", {}, heading("row", name), cells);

// Gives `parent` these children. Only what differs is touched, so a selection, the focus and a
// click in progress all outlast an update. A child with a `data-key` keeps its own node.
export function update(parent, ...children) {
  const keyed = (nodes) => new Map(nodes.map((node, n) => [`${node.nodeName} ${node.dataset?.key ?? n}`, node]));
  const old = keyed([...parent.childNodes]);
  const wanted = keyed(present(children).map((child) => (child instanceof Node ? child : new Text(child))));
  for (const [key, node] of old) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, node] of wanted) {
    const kept = old.has(key) ? patched(old.get(key), node) : node;
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept, next);
  }
}

function patched(node, wanted) {
  if (node.isEqualNode(wanted)) return node;
  if (node instanceof Text) return Object.assign(node, { data: wanted.data });
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
  update(node, [...wanted.childNodes]);
  return node;
}

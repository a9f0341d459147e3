// Views describe the page with `h`, and `render` changes only what differs, so that focus, selection and scrolling
// outlast a live update. Strings only ever become text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";
const LIVE_PROPERTIES = new Set(["value", "checked", "indeterminate"]);
const drawn = new WeakMap();

/** `h("a.button", { href }, "text")`. The attributes are optional; `key` identifies a row among its siblings. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = children[0]?.constructor === Object;
  const { key, ...attributes } = hasAttributes ? children.shift() : {};
  attributes.class = [classes, attributes.class].flat().filter(Boolean).join(" ") || null;
  return new Description(selector, tag, key, attributes, children);
}

class Description {
  constructor(selector, tag, key, attributes, children) {
    Object.assign(this, { selector, tag, key, attributes, children });
  }
}

export function render(parent, ...children) {
  const wanted = identify(children);
  const present = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity;
    if (wanted.has(identity)) present.set(identity, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = present.get(identity) ?? create(parent, child);
    update(node, child, identity);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Keys each child by its place. An omitted child still takes a place, so that its siblings keep their nodes. */
function identify(children, place = "", found = new Map()) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) identify(child, `${place}${index}.`, found);
    else if (child === null || child === undefined || child === false || child === "") return;
    else found.set(`${place}${child.key === undefined ? index : `=${child.key}`} ${child.selector}`, child);
  });
  return found;
}

function create(parent, child) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const inSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return inSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child, identity) {
  const before = drawn.get(node)?.child;
  if (before === child) return;
  drawn.set(node, { identity, child });
  if (!(child instanceof Description)) {
    node.data = String(child);
    return;
  }
  render(node, ...child.children);
  for (const name in { ...before?.attributes, ...child.attributes }) {
    const value = child.attributes[name];
    if (name === "checked" || value !== before?.attributes[name]) setAttribute(node, name, value);
  }
}

function setAttribute(node, name, value) {
  if (name.startsWith("on")) node[name] = value;
  else if (LIVE_PROPERTIES.has(name)) {
    if (node[name] !== value) node[name] = value ?? "";
  } else if (name === "style") {
    // The Content-Security-Policy allows these calls, and not the attribute.
    for (const property in value) node.style.setProperty(property, value[property]);
  } else if (value === null || value === undefined || (value === false && !name.startsWith("aria-"))) {
    node.removeAttribute(name);
  } else node.setAttribute(name, value);
}

// Builds and updates the DOM. Strings only ever become text nodes or attribute values, never markup.

const SVG_TAGS = new Set(["svg", "path", "rect"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onkeydown", "onsubmit", "onpointermove", "onpointerleave"];
const FIELDS = new Set(["INPUT", "SELECT", "TEXTAREA"]);

/** The value that each field was last given, as opposed to what has been typed into it. */
const given = new WeakMap();

/** `h("td.name.muted", { title }, "text", child)`. The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) node.setAttribute("class", classes.join(" "));
  for (const child of nodes(rest)) node.append(child);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) node[name] = value;
    else if (name === "value" && FIELDS.has(node.nodeName)) give(node, value);
    else if (name.startsWith("aria-") && value != null) node.setAttribute(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return node;
}

/** A child that is left out becomes empty text, so that its siblings keep their places. */
function nodes(children) {
  const text = (child) => document.createTextNode(child == null || child === false ? "" : String(child));
  return children.flat(Infinity).map((child) => (child instanceof Node ? child : text(child)));
}

function give(field, value) {
  given.set(field, value);
  if (field.value !== value) field.value = value;
}

/** Makes `parent` hold these children. Nodes are reused by place, which keeps focus, selection and scrolling. */
export function render(parent, ...children) {
  const [present, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, index) => (present[index] ? update(present[index], node) : parent.append(node)));
  present.slice(wanted.length).forEach((node) => node.remove());
}

function update(node, wanted) {
  if (node.nodeName !== wanted.nodeName || node.dataset?.key !== wanted.dataset?.key) {
    node.replaceWith(wanted);
  } else if (node instanceof Element) {
    updateElement(node, wanted);
  } else if (node.data !== wanted.data) {
    node.data = wanted.data;
  }
}

function updateElement(node, wanted) {
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = wanted[name];
  render(node, [...wanted.childNodes]);
  const isBeingEdited = node === document.activeElement && given.get(node) === given.get(wanted);
  if (given.has(wanted) && !isBeingEdited) give(node, given.get(wanted));
}

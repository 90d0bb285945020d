// Builds elements, and brings the page up to date with newly built ones. A string only ever becomes a text node.

/**
 * `h("td.number", {title: "x", onclick}, ...children)`; the attributes may be left out.
 * `key` identifies an element among its siblings, and `model` is handed to a custom element.
 */
export const h = (tag, ...rest) => build((name) => document.createElement(name), tag, rest);
export const svg = (tag, ...rest) =>
  build((name) => document.createElementNS("http://www.w3.org/2000/svg", name), tag, rest);

function build(create, tag, children) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.props = {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on") || key === "key" || key === "model") element[key] = element.props[key] = value;
    else if (key === "style") Object.assign(element.style, value);
    else if (key === "class") classes.push(value);
    else if (key.startsWith("aria-") && typeof value === "boolean") element.setAttribute(key, value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.some(Boolean)) element.classList.add(...classes.filter(Boolean));
  element.append(...nodes(children));
  return element;
}

/** The API gives what is not UTF-8 as an object, and `parseJson` does the same with a very long number. */
export const asText = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(asText(child))));

/** Gives `parent` these children, keeping the elements that it has, and so focus, selections and what was typed. */
export function update(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map((node) => node.key));
  for (const node of [...parent.childNodes]) if (node.key !== undefined && !keys.has(node.key)) node.remove();
  const keyed = new Map([...parent.childNodes].map((node) => [node.key, node]));
  let here = parent.firstChild;
  for (const node of wanted) {
    const old = node.key === undefined ? here : keyed.get(node.key);
    keyed.delete(node.key);
    const kept = old?.nodeName === node.nodeName && old.key === node.key ? adopt(old, node) : node;
    if (kept === here) here = here.nextSibling;
    else if (kept.isConnected && parent.moveBefore)
      parent.moveBefore(kept, here); // It keeps the focus.
    else parent.insertBefore(kept, here);
  }
  while (here?.nextSibling) here.nextSibling.remove();
  here?.remove();
}

function adopt(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old instanceof HTMLInputElement && old !== document.activeElement && old.defaultValue !== fresh.defaultValue) {
    old.value = fresh.value;
  }
  for (const { name } of [...old.attributes])
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const key in { ...old.props, ...fresh.props }) old[key] = fresh.props[key];
  old.props = fresh.props;
  const chosen = old instanceof HTMLSelectElement && !old.form && fresh.value;
  if (!fresh.props.model) update(old, ...fresh.childNodes);
  if (chosen !== false && old !== document.activeElement) old.value = chosen;
  return old;
}

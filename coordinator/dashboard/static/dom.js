// Views return plain descriptions of elements, and `patch` makes the document match them. Changing only what differs
// keeps focus, selection and scroll positions, and a string can only ever become a text node.

const SVG = "http://www.w3.org/2000/svg";

export const part = (id) => document.getElementById(id);

export function h(tag, attributes, ...children) {
  return { tag, attributes, children };
}

// Updates the children of `parent` to match `views`. An element with a `data-key` is reused even if it moves.
export function patch(parent, ...views) {
  const wanted = views.flat(Infinity).filter((view) => view !== null && view !== false && view !== "");
  const keyed = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const view of wanted) {
    const isText = typeof view !== "object";
    const key = view.attributes?.["data-key"];
    let node = key === undefined ? next : keyed.get(key);
    if (!node || node.localName !== view.tag || node.dataset?.key !== key) {
      node = isText ? document.createTextNode("") : create(view.tag, parent);
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (!isText) {
      setAttributes(node, view.attributes);
      patch(node, view.children);
    } else if (node.data !== String(view)) {
      node.data = view;
    }
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  // Moving an element takes the focus from it.
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
}

function create(tag, parent) {
  return document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag);
}

function setAttributes(element, attributes) {
  for (const name of element.getAttributeNames()) {
    if (!(name in attributes)) element.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
}

// Views return plain descriptions of elements, and `patch` makes the document match them. Changing only what differs
// keeps focus, selection and scroll positions, and a string can only ever become a text node.

const SVG = "http://www.w3.org/2000/svg";

export function h(tag, attributes, ...children) {
  return { tag, attributes, children };
}

export function patch(parent, ...views) {
  const wanted = views.flat(Infinity).filter((view) => view !== null && view !== false && view !== "");
  let node = parent.firstChild;
  for (const view of wanted) {
    const isText = typeof view !== "object";
    if (!node || node.localName !== (isText ? undefined : view.tag)) {
      const fresh = isText ? document.createTextNode("") : create(view.tag, parent);
      parent.insertBefore(fresh, node);
      node?.remove();
      node = fresh;
    }
    if (!isText) {
      setAttributes(node, view.attributes);
      patch(node, view.children);
    } else if (node.data !== String(view)) {
      node.data = view;
    }
    node = node.nextSibling;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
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

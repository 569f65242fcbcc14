// Builds and updates elements. Text only ever becomes a text node, and the page's policy forbids any other way.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/** @param {Child[]} children @returns {(Node | string)[]} */
function flatten(children) {
  const leaves = children.flat(2).filter((leaf) => leaf !== false && leaf !== null && leaf !== undefined);
  return leaves.map((leaf) => (leaf instanceof Node ? leaf : String(leaf)));
}

/** @param {Element} element @param {string} name @param {string} value */
function set(element, name, value) {
  // The policy refuses the attribute, and allows the property.
  if (name === "style" && element instanceof HTMLElement) element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children @returns {E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== null && value !== undefined) set(element, name, value === true ? "" : `${value}`);
  }
  element.append(...flatten(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children @returns {HTMLElementTagNameMap[T]}
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children @returns {SVGElement} */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives a region new content and keeps the nodes that stay, so that a refresh moves no focus, selection or scroll bar.
 * @param {Element} region @param {Child[]} children
 */
export function patch(region, ...children) {
  reconcile(region, [...h("div", {}, ...children).childNodes]);
}

/** @param {Node} node @returns {string} */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/** @param {Element} parent @param {ChildNode[]} wanted */
function reconcile(parent, wanted) {
  const identities = new Set(wanted.map(identity));
  for (const old of [...parent.childNodes]) if (!identities.has(identity(old))) old.remove();
  let old = parent.firstChild;
  for (const node of wanted) {
    if (old && identity(old) === identity(node)) {
      update(old, node);
      old = old.nextSibling;
    } else {
      parent.insertBefore(node, old);
    }
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {ChildNode} old @param {ChildNode} node */
function update(old, node) {
  if (old instanceof Element && node instanceof Element) {
    // Whether a section is open is the reader's choice.
    for (const name of old.getAttributeNames())
      if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
    reconcile(old, [...node.childNodes]);
  } else if (old.nodeValue !== node.nodeValue) {
    old.nodeValue = node.nodeValue;
  }
}

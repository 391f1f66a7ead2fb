// What all the scripts share. They run in one scope, in which Gradio gives `element` and `server`.

const find = (selector, root = element) => root.querySelector(selector);
const findAll = (selector, root = element) => [...root.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const pick = (object, keys) => Object.fromEntries(keys.map((key) => [key, object[key]]));
const randomName = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
const fromBase64 = (text) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0));

function on(type, selector, listener) {
  element.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) listener(target, event);
  });
}

const actions = {};
on("click", "[data-action]", (button, event) => actions[button.dataset.action](button, event));

function say(place, text, isError = false) {
  if (place.textContent !== text) place.textContent = text;
  place.classList.toggle("error", isError);
}

// Nodes that are already there stay, since a click or a key may be on its way to one.
function morph(target, html) {
  morphChildren(target, make("template", { innerHTML: html }).content);
}

function morphChildren(old, fresh) {
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  for (const extra of olds.slice(freshes.length)) extra.remove();
  freshes.forEach((node, index) => {
    const kept = olds[index];
    if (!kept) return old.append(node);
    if (kept.nodeName !== node.nodeName) return kept.replaceWith(node);
    if (!node.attributes) return (kept.nodeValue = node.nodeValue);
    for (const name of kept.getAttributeNames()) if (!node.hasAttribute(name)) kept.removeAttribute(name);
    for (const { name, value } of node.attributes) if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    if (kept.nodeName === "INPUT" && kept !== document.activeElement) kept.value = node.value;
    morphChildren(kept, node);
  });
}

function saveAs(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  make("a", { href, download: name }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}

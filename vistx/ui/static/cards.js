// One step's card <-> its JSON. A container's card holds the cards of the steps inside it.

const templateOf = (transform) =>
  find(`template[data-transform="${CSS.escape(transform.replace("v1.", "v2."))}"]`);
const fieldsOf = (card) => [...card.querySelectorAll(":scope > .params > .param [name]")];
const innerOf = (card) => card.querySelector(":scope > .params > .inner-list");

function makeCard({ transform, args = {}, enabled = true }) {
  const template = templateOf(transform);
  const card = template.content.firstElementChild.cloneNode(true);
  const title = card.querySelector(".title");
  card.dataset.transform = transform;
  card.querySelector(".enabled").checked = enabled;
  card.querySelector(".library").textContent = transform.split(".")[0];
  Object.assign(title, { ariaExpanded: false, title: `${transform}: ${template.dataset.summary}` });
  if (transform === "own") describeCustom(card, args);
  for (const field of fieldsOf(card)) {
    const fallback = JSON.parse(field.closest(".param").dataset.default);
    writeField(field, field.name in args ? args[field.name] : fallback);
  }
  const inner = innerOf(card);
  if (inner) {
    const likeIt = (step) => ({ transform: inApi(transform.slice(0, 2), step.transform) });
    const steps = args.transforms ?? JSON.parse(inner.dataset.default).map(likeIt);
    inner.append(...steps.map(makeCard));
    inner.after(Object.assign(find(".add").cloneNode(true), { className: "add-inner", ariaLabel: "Add a step inside", value: "" }));
  }
  return card;
}

function inApi(api, transform) {
  const isInV1 = api === "v1" && "inV1" in templateOf(transform).dataset;
  return isInV1 ? transform.replace("v2.", "v1.") : transform;
}

function describeCustom(card, args) {
  const { code, needs = [], note = "", token = "" } = args;
  const state = token ? "live" : needs.length ? "blank" : "text";
  const put = (selector, text) => (find(selector, card).textContent = text);
  card.dataset.args = JSON.stringify(args);
  card.classList.toggle("not-run", !token);
  put(".title span", code.match(/^[\w.]*/)[0].split(".").pop() || code.slice(0, 20));
  put(".library", token ? "yours" : "not run");
  put(".source", code);
  put(".why", note);
  put(".needs", [needs].flat().join(", "));
  for (const hint of card.querySelectorAll("[data-if]")) hint.hidden = hint.dataset.if !== state;
}

function readCard(card) {
  const args = card.dataset.args
    ? JSON.parse(card.dataset.args)
    : Object.fromEntries(fieldsOf(card).map((field) => [field.name, readField(field)]));
  if (innerOf(card)) args.transforms = [...innerOf(card).children].map(readCard);
  return { transform: card.dataset.transform, args, enabled: card.querySelector(".enabled").checked };
}

function gistOf(card) {
  if (card.dataset.args) return card.querySelector(".library").textContent;
  const titles = [...(innerOf(card)?.children ?? [])].map((each) => each.querySelector(".title span"));
  if (titles.length) return titles.map((title) => title.textContent).join(", ");
  const [first] = fieldsOf(card);
  return first ? `${first.name} ${formatValue(readField(first))}` : "";
}

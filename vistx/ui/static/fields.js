// The plain controls: fields, switches, tabs and pagers.

const isGradual = (input) => input.matches("[type=text], [type=number], [type=range], [type=color]");

function readInput(input) {
  if (input.dataset.key === "drawn") return findAll("[data-key=drawn]:checked").map((box) => box.value);
  if (input.type === "checkbox") return input.checked;
  return input.type !== "number" ? input.value : input.value === "" ? null : +input.value;
}

function drawFields(now) {
  for (const input of findAll("[data-key]")) {
    const value = now[input.dataset.key];
    if (input.type === "checkbox") input.checked = Array.isArray(value) ? value.includes(input.value) : value;
    else if (!same(readInput(input), value)) input.value = value ?? "";
  }
  for (const input of findAll("[data-page]")) {
    const page = pageOf(input);
    if (input !== document.activeElement) input.value = page + 1;
    const [previous, next] = findAll("button", input.closest(".pager"));
    [previous.disabled, next.disabled] = [page === 0, page === input.max - 1];
  }
  for (const tab of findAll("[role=tab]")) {
    const name = tab.getAttribute("aria-controls");
    tab.ariaSelected = name === now.tab;
    find(`#${name}`).hidden = name !== now.tab;
  }
  document.body.classList.toggle("no-hatch", !now.hatch);
  document.body.classList.toggle("own-scale", !now.one_scale);
}
drawers.push(drawFields);

on("input", "[data-key]", (input) => {
  const { key } = input.dataset;
  change({ [key]: readInput(input), ...(["show", "sort", ...Object.keys(FILTERS)].includes(key) && { page: 0 }) }, isGradual(input) && input);
});

on("click", "[data-set]", (button) => {
  const patch = JSON.parse(button.dataset.set);
  change(patch);
  if (patch.find) find("#find").scrollIntoView({ block: "nearest" });
});

actions.reroll = () => change({ seed: Math.floor(Math.random() * 100000) });

const pageOf = (input) => Math.min(store.now[input.dataset.page], input.max - 1);

function turnTo(input, page) {
  input.value = Math.min(Math.max(page, 0), input.max - 1) + 1;
  change({ [input.dataset.page]: input.value - 1 });
}

on("change", "[data-page]", (input) => turnTo(input, Math.round(input.value) - 1));
on("click", "[data-turn]", (button) => {
  const input = find("input", button.parentElement);
  turnTo(input, pageOf(input) + +button.dataset.turn);
});

on("change", "[data-range]", ({ elements: { low, high } }) => {
  if (low.valueAsNumber < high.valueAsNumber) change({ value_range: [low.valueAsNumber, high.valueAsNumber] });
});

actions.toSide = () => find("#side").focus();

on("keydown", "[role=tab]", (tab, { key }) => {
  const next = { ArrowLeft: tab.previousElementSibling, ArrowRight: tab.nextElementSibling }[key];
  next?.focus();
  next?.click();
});

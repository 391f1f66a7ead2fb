// The pipeline editor. Like a text field, it is read after an edit and written when the store differs.

const [list, preset, feed, adder, picker, editorMessage] =
  [".step-list", ".preset", ".feed", ".add", ".file-picker", ".message"].map((each) => find(`#editor ${each}`));
const OPEN_UP_TO = 4; // steps; a longer pipeline starts folded
let shownPipeline, lastRead, dragged, marks;

const readCards = () => ({ ...shownPipeline, input: feed.value, steps: [...list.children].map(readCard) });
const readFolds = () => findAll(".title", list).map((title) => title.ariaExpanded === "true");
const valueOf = ({ name }) => (entryOf(name, []) ? name : `own:${name}`);

function drawOptions(parent, entries) {
  if (same([...parent.children].map((option) => option.value), entries.map(valueOf))) return;
  parent.replaceChildren(...entries.map((entry) => new Option(entry.name, valueOf(entry))));
}

drawers.push(({ pipelines, current, open }) => {
  const { pipeline } = currentEntry();
  if (pipeline !== shownPipeline) {
    feed.value = pipeline.input;
    list.replaceChildren(...pipeline.steps.map(makeCard));
    shownPipeline = pipeline;
    lastRead = readCards();
    say(editorMessage, "");
  }
  findAll(".step", list).forEach((card, index) => {
    const isShort = card.parentElement === list && list.children.length <= OPEN_UP_TO;
    find(".title", card).ariaExpanded = open?.[index] ?? (isShort || card.matches(".not-run"));
    say(find(".gist", card), gistOf(card));
  });
  const variable = !entryOf(current, []) && /^[\w.]+(\[['"]\w+['"]\])?$/.test(current) ? current : "transform";
  for (const line of findAll(".line", list)) say(line, `vistx.launch(images, ${variable})`);

  drawOptions(find("optgroup", preset), pipelines);
  find("optgroup", preset).hidden = !pipelines.length;
  preset.value = valueOf(currentEntry());
  drawOptions(find(".other"), [...pipelines, ...PRESETS].filter(({ name }) => name !== current));
  find(".other").value = valueOf(otherEntry());
});

function markProblems() {
  if (marks?.pipeline !== JSON.stringify(currentEntry().pipeline)) return;
  const { problems } = marks;
  [...list.children].forEach((card, index) => {
    say(find(".error", card), problems[index] ?? "", true);
    card.classList.toggle("bad", index in problems);
  });
}

function takeEdit(control) {
  const pipeline = readCards();
  const isEdited = !same(pipeline, lastRead);
  if (isEdited) [shownPipeline, lastRead] = [pipeline, pipeline];
  say(editorMessage, "");
  change({ ...(isEdited && withEdit(pipeline)), open: readFolds() }, control);
}

const edits = {
  up: (card) => card.previousElementSibling && card.after(card.previousElementSibling),
  down: (card) => card.nextElementSibling && card.before(card.nextElementSibling),
  remove(card) {
    const next = card.nextElementSibling?.querySelector(".title") ?? card.parentElement.nextElementSibling;
    card.remove();
    next.focus({ preventScroll: true });
  },
  fold: (card, title) => (title.ariaExpanded = title.ariaExpanded !== "true"),
  fill: (card, chip) => syncParam(chip),
};
for (const [name, edit] of Object.entries(edits)) {
  actions[name] = (button) => (edit(button.closest(".step"), button), takeEdit());
}

on("input", ".param :is(input, select), .enabled, .feed", (input) => {
  if (input.closest(".param")) syncParam(input);
  takeEdit(isGradual(input) && input);
});

on("change", ".add, .add-inner", (select) => {
  const has = (api) => find(`[data-transform^="${api}."]`, list);
  const card = makeCard({ transform: inApi(has("v1") && !has("v2") ? "v1" : "v2", select.value) });
  select.value = "";
  if (findAll(".step", list).length + findAll(".step", card).length >= adder.dataset.maxSteps) {
    return say(editorMessage, `A pipeline has at most ${adder.dataset.maxSteps} steps.`, true);
  }
  find(".title", card).ariaExpanded = true;
  select.previousElementSibling.append(card);
  takeEdit();
});

// On a closed list, each arrow or letter would be a change, and so add a step.
on("keydown", ".add, .add-inner", (select, event) => {
  const isMove = /^(.|Arrow.*|Page.*|Home|End)$/.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (!isMove || !select.showPicker) return;
  event.preventDefault();
  select.showPicker();
});

const chosenName = (select) => select.value.replace(/^own:/, "");
on("change", ".other", (select) => change({ other: chosenName(select) }));
on("change", ".preset", () => {
  const { name, pipeline } = entryOf(chosenName(preset));
  change({ current: name, open: null, ...withSamplesFor(pipeline) });
});

list.addEventListener("dragstart", ({ target }) => (dragged = target.closest?.(".step")));
list.addEventListener("dragover", (event) => {
  if (!dragged) return;
  const card = [...dragged.parentElement.children].find((each) => each.contains(event.target));
  event.preventDefault();
  if (!card || card === dragged) return;
  const { top, height } = card.getBoundingClientRect();
  if (event.clientY < top + height / 2) card.before(dragged);
  else card.after(dragged);
});
list.addEventListener("dragend", () => {
  dragged = null;
  takeEdit();
});

actions.pick = (button) => find(`[type=file][name=${button.dataset.picker}]`).click();

actions.save = async () => {
  const { value, error } = await ask("save", { settings: pick(currentSettings(), ["pipeline", "seed"]) });
  if (error) say(editorMessage, error, true);
  else saveAs("pipeline.json", value);
};

on("change", ".file-picker", async () => {
  const [file] = picker.files;
  picker.value = "";
  // One byte past the limit is enough for the server to refuse it.
  const read = file.slice(0, +picker.dataset.maxBytes + 1).arrayBuffer();
  const asking = read.then((bytes) => ask("load", { name: file.name, data: toBase64(new Uint8Array(bytes)) }));
  const { error } = await takeBundle(asking);
  if (error) say(editorMessage, `${file.name}: ${error}`, true);
});

// One that comes late only adds its pipelines to the list.
async function takeBundle(asking, more = () => ({})) {
  const answer = await awaiting("current", asking);
  if (answer.error) return answer;
  const patch = { ...more(answer.value.settings), ...withBundle(answer.value) };
  change(answer.isLate ? pick(patch, ["pipelines"]) : patch);
  return answer;
}

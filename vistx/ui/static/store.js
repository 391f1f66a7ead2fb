// All pipelines, settings, position and history are this one value, and only `change`, `undo` and
// `redo` write to it. Controls draw it. An entry of the history holds the keys to put back.

const START = JSON.parse(find("#page").dataset.start);
const RANGES = ["side", "aspect", "padding", "objects", "object_side"].flatMap((name) => [`${name}_min`, `${name}_max`]);
const FILTERS = { name_part: "", of_class: "", mode: "", ...Object.fromEntries(RANGES.map((key) => [key, null])) };
// Where the visitor is looking. A change to these alone is no step to undo.
const POSITION = {
  tab: "overview", link_tab: "overview", page: 0, batch_page: 0, find: "", drawn: [], other: "",
  check: null, show: "", sort: "", is_measuring: true, hatch: true, one_scale: true, hidden_classes: [],
  ...FILTERS, stage: "before", is_scanning: false, open: null, draft: { code: "", values: {} },
};
const MOST_UNDO = 100;
const LAST_KEY = "vistx:last";

let store = { version: 2, now: { ...POSITION, ...START.settings, pipelines: [], scripts: [] }, past: [], future: [] };
let gesture, saving, isStoring;
const drawers = [];

// Changes in a row with the same `control`, such as a slider's ticks, are one step to undo.
function change(patch, control) {
  const keys = Object.keys(patch).filter((key) => !same(patch[key], store.now[key]));
  if (!keys.length) return;
  let { now, past, future } = store;
  if (keys.some((key) => !(key in POSITION))) {
    const isContinued = control && control === gesture;
    const entry = { ...pick(now, keys), ...(isContinued && past.at(-1)) };
    past = [...(isContinued ? past.slice(0, -1) : past), entry].slice(-MOST_UNDO);
    [future, gesture] = [[], control];
  }
  commit({ now: { ...now, ...pick(patch, keys) }, past, future }, Boolean(control));
}

function travel(from, to) {
  const entry = store[from].at(-1);
  if (!entry) return;
  gesture = null;
  const back = pick(store.now, Object.keys(entry));
  commit({ now: { ...store.now, ...entry }, [from]: store[from].slice(0, -1), [to]: [...store[to], back] });
}
actions.undo = () => travel("past", "future");
actions.redo = () => travel("future", "past");

function commit(changed, isGradual = false) {
  store = { ...store, ...changed };
  saving ??= setTimeout(save, 300);
  for (const draw of drawers) draw(store.now, isGradual);
}

function save() {
  if (!saving || !isStoring) return;
  saving = clearTimeout(saving);
  for (const steps of [MOST_UNDO, 10, 1]) {
    try {
      const history = { past: store.past.slice(-steps), future: store.future.slice(-steps) };
      sessionStorage.setItem(LAST_KEY, JSON.stringify(START.key));
      return sessionStorage.setItem(START.key, JSON.stringify({ ...store, ...history }));
    } catch {} // the storage is full, or is switched off
  }
  notify("The browser cannot keep this work through a reload. Save your pipeline.");
}
addEventListener("pagehide", save);
element.addEventListener("change", () => (gesture = null));

function notify(text) {
  Object.assign(find("#notice"), { textContent: text, hidden: !text });
}
on("click", "#notice", () => notify(""));

// For an action that needs the server first. It is late if the visitor has since chosen otherwise.
const awaited = {};
async function awaiting(key, asking) {
  const mine = (awaited[key] = { value: store.now[key] });
  const answer = await asking;
  return { ...answer, isLate: awaited[key] !== mine || store.now[key] !== mine.value };
}

drawers.push(() => {
  find("[data-action=undo]").disabled = !store.past.length;
  find("[data-action=redo]").disabled = !store.future.length;
});

addEventListener("keydown", (event) => {
  const isBusy = event.target.matches("textarea, [type=text], [type=number]") || find("dialog[open]");
  if (isBusy || !(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
  event.preventDefault();
  actions[event.shiftKey ? "redo" : "undo"]();
});

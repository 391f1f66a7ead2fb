// The pipelines of the store, by name. These give patches, and none of them loses a pipeline.

const PRESETS = JSON.parse(find("#page").dataset.presets);
const entryOf = (name, pipelines = store.now.pipelines) => [...pipelines, ...PRESETS].find((each) => each.name === name);
const currentEntry = () => entryOf(store.now.current);

function otherEntry() {
  const { other, current, pipelines } = store.now;
  const names = [other, currentEntry().partner, ...pipelines.map((each) => each.name), "None", PRESETS[0].name];
  return names.map((name) => name !== current && entryOf(name)).find(Boolean);
}

// Puts `entry` into the list, and gives its name: a numbered one, if another has its own.
function add(pipelines, entry, mayReplace = () => false) {
  for (let count = 1; ; count++) {
    const name = count > 1 ? `${entry.name} (${count})` : entry.name;
    const index = pipelines.findIndex((each) => each.name === name);
    if (index >= 0 ? mayReplace(pipelines[index]) : !entryOf(name, [])) {
      pipelines[index >= 0 ? index : pipelines.length] = { ...entry, name };
      return name;
    }
  }
}

const isCopyOf = (entry) => (held) => same(held.pipeline, entry.pipeline) && !held.is_snapshot === !entry.is_snapshot;

function repoint(pipelines, name, partner) {
  const index = pipelines.findIndex((each) => each.name === name);
  if (index >= 0) pipelines[index] = { ...pipelines[index], partner };
}

function withEdit(pipeline) {
  const [entry, pipelines] = [currentEntry(), [...store.now.pipelines]];
  const edited = { ...entry, pipeline, is_snapshot: false, is_edited: true };
  if (!entry.is_snapshot) return { pipelines: pipelines.map((each) => (each.name === entry.name ? edited : each)) };
  // A preset or a pinned version stays as it is. Its copy pairs with that of its partner.
  const partner = entry.partner && pipelines.findLast((each) => each.partner === entry.name)?.name;
  const current = add(pipelines, { ...edited, name: `${entry.name} (edited)`, partner: partner || entry.partner });
  repoint(pipelines, partner, current);
  return { pipelines, current };
}

// Edits that passed their trial together, by the pipelines' names. Copies of presets pair anew.
function withEdits(edits, pipelines) {
  const { current } = store.now;
  const names = new Map();
  for (const [name, pipeline] of edits) {
    const entry = entryOf(name, pipelines);
    const edited = { ...entry, pipeline, is_snapshot: false, is_edited: true };
    if (entry.is_snapshot) names.set(name, add(pipelines, { ...edited, name: `${name} (edited)` }));
    else pipelines[pipelines.indexOf(entry)] = edited;
  }
  const renamed = (name) => names.get(name) ?? name;
  const { partner } = currentEntry();
  repoint(pipelines, renamed(current), renamed(partner));
  if (names.has(partner)) repoint(pipelines, renamed(partner), renamed(current));
  return { pipelines, current: renamed(current) };
}

// All that pair with the current pipeline, directly or through another, apart from its partner.
// No pairing leads through a preset, since an edit never changes one.
function furtherTwins() {
  const entry = currentEntry();
  const family = [entry, entryOf(entry.partner)].filter((each) => each && !each.is_snapshot);
  for (const member of family) {
    const isPaired = (each) => !each.is_snapshot && (each.partner === member.name || each.name === member.partner);
    family.push(...store.now.pipelines.filter((each) => isPaired(each) && !family.includes(each)));
  }
  return family.filter(({ name }) => name !== entry.name && name !== entry.partner);
}

function withSnapshot(name) {
  const pipelines = [...store.now.pipelines];
  const snapshot = { name, pipeline: currentEntry().pipeline, partner: "", is_snapshot: true };
  return { other: add(pipelines, snapshot, isCopyOf(snapshot)), pipelines };
}

// `script` is the pasted code that a bundle came from, with its values. It is kept to fill in more.
function withBundle({ pipelines: entries, current, other, settings, unfilled = [] }, script) {
  const [pipelines, names] = [[...store.now.pipelines], new Map()];
  const scripts = [...store.now.scripts];
  const wasUnfilled = (held) => script && !held.is_edited && scripts[held.script]?.code === script.code;
  for (const entry of entries) {
    const source = unfilled.includes(entry.name) ? { script: scripts.length } : {};
    names.set(entry.name, add(pipelines, { ...entry, ...source, is_added: Boolean(store.now.current) }, (held) => isCopyOf(entry)(held) || wasUnfilled(held)));
  }
  if (unfilled.length) scripts.push(script);
  const renamed = (name) => names.get(name) ?? name;
  for (const { name, partner } of entries) repoint(pipelines, renamed(name), renamed(partner));
  return { ...settings, pipelines, scripts, current: renamed(current), other: renamed(other), open: null };
}

// The scan that the Data tab last selected by. That selection keeps to it through edits.
let survey = {};
const selectionOf = (settings) => JSON.stringify(pick(settings, [...Object.keys(FILTERS), "images", "stage", "show", "sort"]));

// What the server needs of the store.
function currentSettings() {
  const { now } = store;
  const [entry, other] = [currentEntry(), now.tab === "compare" && otherEntry()];
  const named = (each) => (each ? [each.name, JSON.stringify(each.pipeline)] : null);
  const settings = {
    ...pick(now, [...Object.keys(START.settings), ...Object.keys(FILTERS), "stage", "show", "sort", "is_measuring", "is_scanning"]),
    name: entry.name,
    pipeline: JSON.stringify(entry.pipeline),
    partner: named(entryOf(entry.partner)),
    twins: furtherTwins().map(named),
    other: named(other),
  };
  return { ...settings, survey: survey.selection === selectionOf(now) ? survey.key : "", check: now.check?.name ?? "", is_checking: same(now.check?.subject, subjectOf(settings)) };
}

// What a check of the whole set depends on.
const subjectOf = (settings) => pick(settings, ["images", "pipeline", "seed", "value_range", "model"]);

actions.pin = () => change(withSnapshot("Pinned"));
actions.check = () => change({ check: { name: randomName(), subject: subjectOf(currentSettings()) }, show: "" });

on("click", "[data-fix]", (button, { detail }) => {
  // An edit is for what it was tried on, and a double click is one click.
  const triedOn = (settings) => ({ ...subjectOf(settings), ...pick(settings, ["name", "partner", "twins"]) });
  if (detail > 1 || !same(triedOn(button.closest(".view").settings), triedOn(currentSettings()))) return;
  const texts = [[store.now.current, button.dataset.fix], ...Object.entries(JSON.parse(button.dataset.twins))];
  const before = withSnapshot("Before the fix");
  change({ ...before, ...withEdits(texts.map(([name, text]) => [name, JSON.parse(text)]), before.pipelines), open: null });
  notify(button.dataset.told);
  toldOf = button.dataset.told && currentEntry();
});

// What was said of an edit goes when it is undone, or when the visitor moves on.
let toldOf;
drawers.push(() => {
  if (!toldOf || toldOf === currentEntry()) return;
  toldOf = null;
  notify("");
});

// The Data tab's contact sheet and charts. Only the tiles near the window exist, so a set of any
// size costs the page the same.

const contact = find(".contact");
const paper = find(".tiles", contact);
const GAP = 8;
const CAPTION = 34;
const AT_ONCE = 16;
let sheet = { count: 0 };
let [layout, isFetching] = [{}, false];

// `view` is the Data tab's, and has just been drawn.
function drawSheet(view) {
  const { dataset } = find("[data-sheet]", view);
  const fresh = JSON.parse(dataset.sheet);
  [survey, contact.settings] = [{ key: dataset.survey, selection: selectionOf(view.settings) }, view.settings];
  if (fresh.key !== sheet.key) paper.replaceChildren();
  // An edit or the other stage keeps the place, and so does more becoming known.
  const subject = selectionOf({ ...view.settings, stage: "" });
  if (subject !== sheet.subject) sheet.top = 0;
  sheet = { ...fresh, subject, top: sheet.top };
  find(".empty", contact).hidden = sheet.count > 0;
  layOut();
}

function layOut() {
  if (!contact.offsetWidth || !sheet.extent) return;
  const { extent: [height, width], isStrip } = sheet;
  const columns = Math.max(1, Math.floor(contact.clientWidth / (isStrip ? 400 : 132)));
  const across = contact.clientWidth / columns;
  const art = { width: across - GAP, height: isStrip ? 56 : 112 };
  layout = { columns, across, down: art.height + CAPTION + GAP };
  const lengths = { "--art-w": art.width, "--art-h": art.height, "--scale": Math.min(art.width / width, art.height / height, 3) };
  for (const [name, length] of Object.entries(lengths)) paper.style.setProperty(name, `${length}px`);
  paper.style.height = `${Math.ceil(sheet.count / columns) * layout.down}px`;
  contact.scrollTop = sheet.top;
  for (const tile of paper.children) position(tile);
  fetchTiles();
}
new ResizeObserver(layOut).observe(contact);

function position(tile) {
  const { place } = tile.dataset;
  tile.style.translate = `${(place % layout.columns) * layout.across}px ${Math.floor(place / layout.columns) * layout.down}px`;
}

// The places from `spare` rows above the window to as many below it.
function placesNear(spare) {
  const row = (y) => Math.floor(y / layout.down);
  const first = Math.max(0, row(contact.scrollTop) - spare) * layout.columns;
  const end = Math.min(sheet.count, (row(contact.scrollTop + contact.clientHeight) + 1 + spare) * layout.columns);
  return Array.from({ length: Math.max(0, end - first) }, (_, step) => first + step);
}

// One request at a time, for what is in sight first.
async function fetchTiles() {
  if (isFetching || !contact.offsetWidth) return;
  const near = new Set(placesNear(2));
  for (const tile of [...paper.children]) if (!near.delete(+tile.dataset.place)) tile.remove();
  const first = placesNear(0).find((place) => near.has(place)) ?? [...near][0];
  contact.ariaBusy = first !== undefined;
  if (first === undefined) return;
  let count = 1;
  while (count < AT_ONCE && near.has(first + count)) count++;
  const { key } = sheet;
  isFetching = true;
  const { value, error } = await ask("tiles", { settings: contact.settings, first, count });
  isFetching = false;
  if (key === sheet.key && !value?.length) return void ((contact.ariaBusy = false), error && notify(error));
  for (const html of key === sheet.key ? value : []) {
    const tile = make("template", { innerHTML: html }).content.firstElementChild;
    position(tile);
    // In the order of the sheet, which is that of the Tab key.
    paper.insertBefore(tile, [...paper.children].find((each) => each.dataset.place - tile.dataset.place > 0));
  }
  fetchTiles();
}
contact.addEventListener("scroll", () => {
  if (contact.offsetWidth) sheet.top = contact.scrollTop;
  fetchTiles();
});

on("click", "[data-tile]", (button) => {
  const page = Math.floor(button.parentElement.dataset.place / contact.dataset.pageSize);
  focused = button.dataset.tile;
  change({ tab: "steps", link_tab: "steps", page });
});

// A dataset's items may have to be run first, for their files' names. Other settings end that.
actions.saveList = async () => {
  const settings = currentSettings();
  for (let told; (told = (await ask("name_files", { settings })).value); ) {
    if (!same({ ...settings, survey: "" }, { ...currentSettings(), survey: "" })) return notify("The list was not saved, since the settings changed.");
    notify(told);
  }
  const { value, error } = await ask("listed", { settings });
  notify(error ?? "");
  if (!error) saveAs("selection.txt", value);
};
actions.showAll = ({ dataset }) => change({ ...FILTERS, show: "", page: 0, batch_page: 0, ...JSON.parse(dataset.then ?? "{}") });

// A click on a bar, or a drag over some, is a range. The same one again takes it off.
on("pointerdown", "[data-bars] > *", (start, down) => {
  const chart = start.parentElement;
  const [bars, stop] = [[...chart.children], new AbortController()];
  const span = ({ clientX }) => {
    const under = Math.max(0, bars.findLastIndex((bar) => bar.getBoundingClientRect().left <= clientX));
    const [from, to] = [bars.indexOf(start), under].sort((a, b) => a - b);
    bars.forEach((bar, index) => bar.classList.toggle("out", index < from || index > to));
    return [+bars[from].dataset.low, +bars[to].dataset.high];
  };
  const finish = (up) => {
    stop.abort();
    const [keys, range] = [[`${chart.dataset.bars}_min`, `${chart.dataset.bars}_max`], span(up)];
    const [low, high] = same(range, keys.map((key) => store.now[key])) ? [null, null] : range;
    change({ [keys[0]]: low, [keys[1]]: high, page: 0 });
  };
  down.preventDefault();
  addEventListener("pointermove", span, { signal: stop.signal });
  addEventListener("pointerup", finish, { signal: stop.signal });
  addEventListener("pointercancel", () => stop.abort(), { signal: stop.signal });
});

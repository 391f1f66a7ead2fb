// Asks the server to draw the store. Only the answer to the last request is shown, and a view
// remembers the settings that it was drawn with, for its slow parts and its buttons.

const [main, findings, summary, problem] = ["#main", "#findings", "#summary .view", ".problem"].map((each) => find(each));
const REST_MS = 250; // before a patched grid is drawn whole
const PAUSE_MS = 200; // before slow parts, so that a dragged slider starts none
const DIM_MS = 500; // so that a quick edit neither flickers nor pays for new styles
const pause = () => new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
let asked, isWaiting, resting, dimming, loadedHtml, focused;
let latest = 0;

// While a value is changing, one request is out at a time, and the newest value is sent next.
function follow(now, isGradual) {
  const settings = currentSettings();
  if (!same({ ...settings, survey: "" }, { ...asked, survey: "" }) && !(isGradual && isWaiting)) draw(settings, isGradual);
}
drawers.unshift(follow); // first, so that the server works while the controls are drawn
drawers.push(markProblems);
actions.retry = () => draw(currentSettings());

async function draw(settings, mayPatch = false) {
  const mine = ++latest;
  const view = find(`#${settings.tab} .view`);
  clearTimeout(resting);
  [asked, isWaiting, main.ariaBusy, findings.ariaBusy] = [settings, true, true, true];
  dimming ??= setTimeout(() => main.classList.add("stale"), DIM_MS);
  const isPatched = mayPatch && (await patchSteps(view, settings, mine));
  const answer = mine === latest && !isPatched && (await ask("draw", { settings }));
  if (mine !== latest) return;
  [isWaiting, main.ariaBusy, dimming] = [false, false, clearTimeout(dimming)];
  main.classList.toggle("stale", false);
  if (isPatched) resting = setTimeout(actions.retry, REST_MS);
  else show(view, settings, answer);
  follow(store.now, true);
}

function show(view, settings, { value, error }) {
  problem.hidden = !error;
  main.classList.toggle("outdated", Boolean(error));
  if (error) {
    findings.ariaBusy = false;
    return say(find("span", problem), `${error}.${view.firstChild ? " The view below is from before this change." : ""}`);
  }
  for (const other of findAll("[role=tabpanel] .view")) if (other !== view) other.replaceChildren();
  marks = { pipeline: settings.pipeline, problems: value.problems };
  markProblems();
  find(".closed").hidden = !value.is_closed;
  if (value.loaded !== loadedHtml) find(".loaded").innerHTML = loadedHtml = value.loaded;
  fill(summary, settings, value.summary);
  fill(view, settings, value.view);
  if (settings.tab === "data") drawSheet(view);
  showFocused(view);
  showFindings(settings, latest);
}

// The image that was chosen on the contact sheet.
function showFocused(view) {
  const row = find(`[data-image="${focused}"]`, view);
  focused = null;
  row?.classList.add("focused");
  row?.scrollIntoView({ block: "start" });
}

function fill(view, settings, html) {
  view.settings = settings;
  morph(view, html);
  drawFields(store.now);
  drawLegend(store.now);
  const count = find("[data-count]", findings);
  if (count) find("[data-finding-count]").innerHTML = count.innerHTML;
  fillLater(view);
}

// The last ones stay, dimmed, until the next are in.
async function showFindings(settings, mine) {
  await pause();
  const { value, error } = mine === latest && (await ask("findings", { settings }));
  if (mine !== latest) return;
  findings.ariaBusy = false;
  fill(findings, settings, value ?? make("p", { className: "error", textContent: error }).outerHTML + "<i data-count></i>");
}

// One request at a time. A new drawing ends the run.
async function fillLater(view) {
  const [mine, run] = [latest, (view.run = {})];
  const isCurrent = () => mine === latest && run === view.run;
  const [progress, total] = [find("[data-remaining]", view), findAll("[data-later]", view).length];
  if (total) await pause();
  for (let pending; isCurrent() && (pending = find("[data-later]", view)); ) {
    if (progress) Object.assign(progress, { hidden: false, max: total, value: total - findAll("[data-later]", view).length });
    const { part, ...request } = JSON.parse(pending.dataset.later);
    const { value, error } = await ask(part, { settings: view.settings, ...request });
    if (!isCurrent()) return;
    if (error) pending.replaceWith(make("span", { className: "error", textContent: error }));
    else pending.outerHTML = value;
  }
  if (progress && isCurrent()) progress.hidden = true;
  if (isCurrent() && find("[data-redraw]", view)) actions.retry();
}

// A part that is too slow to fill in unasked waits behind a button.
on("click", "[data-ask]", (button) => {
  const [view, pending] = [button.closest(".view"), make("span", { className: "hint", textContent: "Running…" })];
  pending.dataset.later = button.dataset.ask;
  button.replaceWith(pending);
  fillLater(view);
});

// Only the rows in sight, and only from the edited step on.
async function patchSteps(view, settings, mine) {
  const frame = find("#steps .scroller")?.getBoundingClientRect();
  const rest = ({ pipeline, name, partner, twins, is_checking, ...others }) => others;
  if (!frame || settings.tab !== "steps" || !same(rest(settings), rest(view.settings))) return false;
  const images = findAll("[data-image]", view).flatMap((row) => {
    const { top, bottom } = row.getBoundingClientRect();
    return bottom > Math.max(frame.top, 0) && top < Math.min(frame.bottom, innerHeight) ? [+row.dataset.image] : [];
  });
  const { value } = await ask("preview", { settings: { ...settings, other: ["", view.settings.pipeline] }, images });
  if (mine !== latest || !value?.length) return false;
  for (const [image, stage, html] of value) {
    const cell = find(`[data-image="${image}"] [data-stage="${stage}"]`, view);
    for (const old of cell?.querySelectorAll(".art, .facts") ?? []) old.remove();
    cell?.insertAdjacentHTML("beforeend", html);
  }
  view.settings = settings;
  return true;
}

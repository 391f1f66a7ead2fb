// The page's start, from what the tab has stored, and its end at Sign out.

const stored = (key) => attempt(() => JSON.parse(sessionStorage.getItem(key)));
const storedKeys = (pattern) => (attempt(() => Object.keys(sessionStorage)) ?? []).filter((key) => pattern.test(key));

// Each sign-out leaves a new mark for all of the browser's tabs. Work from before it is not shown.
const SIGNED_OUT = "vistx:signed-out";
const lastSignOut = () => attempt(() => localStorage.getItem(SIGNED_OUT));
const beganAfter = lastSignOut();

function forgetWork() {
  isStoring = false;
  for (const key of storedKeys(/^vistx:/)) sessionStorage.removeItem(key);
}

on("click", ".sign-out", async (link, event) => {
  event.preventDefault();
  forgetWork();
  attempt(() => localStorage.setItem(SIGNED_OUT, randomName()));
  await ask("close", { tokens: [store.now, ...store.past, ...store.future].flatMap(({ images }) => images ?? []) });
  location.replace(link.href);
});

// In another open tab, or on a page that the Back button has brought out of memory.
function followSignOut() {
  if (lastSignOut() === beganAfter) return;
  forgetWork();
  element.replaceChildren();
  location.reload();
}
addEventListener("storage", followSignOut);
addEventListener("pageshow", followSignOut);

// After a restart with other arguments, the pipelines that were worked on join the new ones.
function takeEarlierPipelines() {
  const earlier = stored(stored(LAST_KEY))?.now?.pipelines?.filter((each) => each.is_edited || each.is_added || each.is_snapshot) ?? [];
  const entries = earlier.map((entry) => ({ ...entry, script: undefined, partner: entryOf(entry.partner, earlier) ? entry.partner : "" }));
  store.now.pipelines = withBundle({ pipelines: entries }).pipelines;
  if (entries.length) notify("The server has started anew. Your earlier pipelines are in the Preset list.");
}

// What the first two releases stored. It opens as a link does, the last used last, and is then removed.
async function takeReleasedWork(keys, lastKey) {
  for (const key of [...keys.filter((each) => each !== lastKey), ...keys.filter((each) => each === lastKey)]) {
    const kept = stored(key);
    const saved = kept?.now
      ? { version: 2, ...pick(kept.now, ["pipelines", "current", "other"]), settings: { ...kept.now, pipelines: [], scripts: [], draft: {} } }
      : kept && { ...kept, hatch: stored("vistx:no-hatch") !== false, one_scale: stored("vistx:own-scale") !== false };
    if (await restore(saved, false)) sessionStorage.removeItem(key);
  }
}

async function start() {
  if ((stored(SIGNED_OUT) ?? null) !== beganAfter) forgetWork();
  isStoring = true;
  attempt(() => sessionStorage.setItem(SIGNED_OUT, JSON.stringify(beganAfter)));

  const [kept, lastKey, releasedKeys] = [stored(START.key), stored(LAST_KEY), storedKeys(/^vistx:\d+$/)];
  if (kept) store = { ...kept, now: { ...store.now, ...kept.now } };
  else store.now = { ...store.now, ...withBundle(START.bundle) };
  if (!kept && !releasedKeys.length) takeEarlierPipelines();
  for (const draw of drawers) draw(store.now);
  await takeReleasedWork(releasedKeys, lastKey);
  followLink();
}
start();

// The Export tab's buttons, links, and the page's start.

const [exportMessage, linkBox] = [find("#export .message"), find("#export input")];
const MARK = "#settings=";

actions.download = async (button) => {
  button.disabled = true;
  say(exportMessage, "Making it…");
  const { value, error } = await ask("download", { settings: currentSettings(), name: button.dataset.download, hatch: store.now.hatch });
  button.disabled = false;
  say(exportMessage, error ?? "", Boolean(error));
  if (!error) saveAs(button.dataset.download, fromBase64(value));
};

const copy = (text) => navigator.clipboard?.writeText(text).then(() => true, () => false);

actions.copyScript = async () => {
  const script = find("#export .view");
  getSelection().selectAllChildren(script);
  say(exportMessage, (await copy(script.textContent)) ? "Copied." : "It is selected; copy it.");
};

// Without pasted scripts, or the token of an upload or a folder, which would open it to anyone.
actions.copyLink = async () => {
  const { now } = store;
  const isSent = now.images.startsWith("samples:") && now.images !== START.settings.images;
  const settings = { ...pick(now, [...Object.keys(START.settings), "hatch", "one_scale"]), images: isSent ? now.images : "", tab: now.link_tab };
  const pipelines = now.pipelines.map((entry) => pick(entry, ["name", "pipeline", "partner", "is_snapshot"]));
  const text = JSON.stringify({ version: 2, pipelines, ...pick(now, ["current", "other"]), settings });
  const value = location.href.split("#")[0] + MARK + toBase64(new TextEncoder().encode(text));
  Object.assign(linkBox, { value, hidden: false }).select();
  say(exportMessage, `${(await copy(value)) ? "Copied" : "Copy it from the box"}. It holds the pipelines and the settings, and none of your images.`);
};

drawers.push(() => {
  linkBox.hidden = true;
  say(exportMessage, "");
});

function attempt(read) {
  try {
    return read();
  } catch {
    return null;
  }
}

async function restore(saved, isLink) {
  const asking = saved ? ask("restore", { saved, is_link: isLink }) : { error: "it is cut off or damaged" };
  const { value, error } = await takeBundle(asking, ({ images, tab }) => ({
    ...withImages(images),
    ...(tab && tab !== "export" && { link_tab: tab }),
  }));
  notify(error ? `${isLink ? "This link" : "The work from before the reload"} could not be used: ${error}.` : value.notice);
}

async function followLink() {
  if (!location.hash.startsWith(MARK)) return;
  const text = location.hash.slice(MARK.length);
  await restore(attempt(() => JSON.parse(new TextDecoder().decode(fromBase64(decodeURIComponent(text))))), true);
  history.replaceState(null, "", location.pathname + location.search); // or a reload would open it again
}
addEventListener("hashchange", followLink);

async function start() {
  const stored = (key) => attempt(() => JSON.parse(sessionStorage.getItem(key)));
  const kept = stored(START.key);
  if (kept?.version === store.version) store = { ...kept, now: { ...store.now, ...kept.now } };
  else store.now = { ...store.now, ...withBundle(START.bundle) };
  // After a restart with other arguments, the pipelines that were worked on join the new ones.
  const earlier = !kept && stored(stored(LAST_KEY))?.now?.pipelines?.filter((each) => each.is_edited || each.is_added);
  for (const entry of earlier || []) add(store.now.pipelines, { ...entry, partner: "", script: undefined }, isCopyOf(entry));
  if (earlier?.length) notify("The server has started anew. Your earlier pipelines are in the Preset list.");
  for (const draw of drawers) draw(store.now);
  // The first release stored its settings under the same key, and these two apart.
  const looks = { hatch: stored("vistx:no-hatch") !== false, one_scale: stored("vistx:own-scale") !== false };
  if (kept && kept.version !== store.version) await restore({ ...kept, ...looks }, false);
  followLink();
}
start();

// The Export tab's buttons, and links.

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

// It says whether that worked.
async function restore(saved, isLink) {
  const asking = saved ? ask("restore", { saved, is_link: isLink }) : { error: "it is cut off or damaged" };
  const { value, error } = await takeBundle(asking, ({ images, tab }) => ({
    ...withImages(images),
    ...(tab && tab !== "export" && { link_tab: tab }),
  }));
  notify(error ? `${isLink ? "This link" : "The work from before the reload"} could not be used: ${error}.` : value.notice);
  return !error;
}

async function followLink() {
  if (!location.hash.startsWith(MARK)) return;
  const text = location.hash.slice(MARK.length);
  await restore(attempt(() => JSON.parse(new TextDecoder().decode(fromBase64(decodeURIComponent(text))))), true);
  history.replaceState(null, "", location.pathname + location.search); // or a reload would open it again
}
addEventListener("hashchange", followLink);

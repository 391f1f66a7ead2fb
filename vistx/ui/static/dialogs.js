// The details of a finding or an image, and the inspector: any picture at full size, with the
// value under the pointer.

const [details, inspector] = [find("#details"), find("#inspector")];
const [stage, readout] = [find(".content", inspector), find(".value", inspector)];
const PROMPT = readout.textContent;
let inspected, zoom, pointed, isPointing;

on("click", "dialog", (dialog, { target, detail }) => {
  if (detail > 1) return; // the second half of the double click that opened it
  if ((target === dialog && dialog.id !== "paste") || target.closest("[data-close], [data-use]")) dialog.close();
});

// It says whether the answer is now shown.
async function openDialog(dialog, part, request) {
  const [content, mine] = [find(".content", dialog), (dialog.request = request)];
  content.settings = request.settings;
  say(content, "Opening…");
  dialog.showModal();
  const { value, error } = await ask(part, request);
  if (mine !== dialog.request) return false;
  if (error) say(content, error, true);
  else content.innerHTML = value;
  drawLegend(store.now);
  return !error;
}

on("click", "[data-details]", (opener) => {
  const { part, ...request } = JSON.parse(opener.dataset.details);
  find("h4", details).textContent = { evidence: "Evidence", seeds: "One image, many seeds", item: "Every image of one item" }[part];
  openDialog(details, part, { settings: opener.closest(".view, .contact").settings, ...request });
});

function setZoom(value) {
  zoom = Math.min(Math.max(value, 1 / 64), 32);
  stage.style.setProperty("--px", `${zoom}px`);
  stage.classList.toggle("enlarged", zoom >= 1);
  find(".zoom", inspector).textContent = `${+(zoom * 100).toFixed(1)}%`;
}

const sizeOf = (picture) => ["--h", "--w"].map((name) => +picture.style.getPropertyValue(name));

function fittingZoom() {
  const [height, width] = sizeOf(find(".picture", stage));
  return Math.min((0.75 * innerHeight) / height, (0.85 * innerWidth) / width);
}

// About the middle of what is in sight.
actions.zoom = (button) => {
  const frame = find(".stage", stage);
  if (!frame) return;
  const middle = [(frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth, (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight];
  setZoom(zoom * button.dataset.by);
  frame.scrollTo(middle[0] * frame.scrollWidth - frame.clientWidth / 2, middle[1] * frame.scrollHeight - frame.clientHeight / 2);
};
actions.fit = () => find(".picture", stage) && setZoom(fittingZoom());

on("click", "[data-open]", async (opener) => {
  const varied = JSON.parse(opener.closest("[data-vary]")?.dataset.vary ?? "{}");
  inspected = { settings: { ...opener.closest(".view").settings, ...varied }, ...JSON.parse(opener.dataset.open) };
  readout.textContent = PROMPT;
  if (!(await openDialog(inspector, "inspect", inspected))) return;
  // Full size at least; a small picture is enlarged by a power of two, so that pixels stay square.
  setZoom(Math.min(2 ** Math.max(0, Math.floor(Math.log2(fittingZoom()))), 8));
});

async function point(picture, { clientX, clientY }) {
  const [box, [height, width]] = [picture.getBoundingClientRect(), sizeOf(picture)];
  const at = (share, length) => Math.min(Math.max(Math.floor(share * length), 0), length - 1);
  pointed = { row: at((clientY - box.top) / box.height, height), column: at((clientX - box.left) / box.width, width) };
  if (isPointing) return;
  isPointing = true;
  for (let sent; sent !== pointed; ) {
    const { value, error } = await ask("pixel", { ...inspected, ...(sent = pointed) });
    readout.textContent = value ?? error;
  }
  isPointing = false;
}
on("pointermove", "#inspector .picture", point);
on("pointerdown", "#inspector .picture", point);

// The paste dialog draws the store's draft. The server reads it, and says what it leaves open.

const [codeBox, blanks, pasted] = ["textarea", ".blanks", ".pasted"].map((each) => find(`#paste ${each}`));
let shownDraft, parsed, parsing;

drawers.push(({ draft }) => {
  if (draft === shownDraft || !find("#paste").open) return;
  shownDraft = draft;
  if (codeBox.value !== draft.code) codeBox.value = draft.code;
  for (const button of findAll("[data-use]", pasted)) button.disabled = true;
  clearTimeout(parsing);
  parsing = setTimeout(parse, 250, draft);
});

async function parse(draft) {
  const { value, error } = draft.code.trim() ? await ask("parse", draft) : { value: { html: "" } };
  if (draft !== shownDraft) return;
  parsed = value?.bundle;
  showBlanks(new Map(value?.fields));
  pasted.innerHTML = value?.html ?? make("p", { className: "notice bad", textContent: error }).outerHTML;
}

// The inputs that stay are left in place, since one of them may be being typed in.
function showBlanks(wanted) {
  for (const input of findAll("input", blanks)) {
    if (wanted.has(input.name)) input.value = wanted.get(input.name);
    if (!wanted.delete(input.name)) input.parentElement.remove();
  }
  for (const [name, value] of wanted) {
    blanks.appendChild(make("label")).append(name, make("input", { type: "text", name, value }));
  }
}

// Values belong to the code that they were typed for.
on("input", "#paste :is(textarea, input)", (input) => {
  const { code, values } = store.now.draft;
  change({ draft: input === codeBox ? { code: input.value, values: {} } : { code, values: { ...values, [input.name]: input.value } } });
});

on("click", "[data-use]", (button) => change(withBundle({ ...parsed, current: button.dataset.use }, shownDraft)));

function openPaste(draft = store.now.draft) {
  change({ draft });
  shownDraft = null;
  find("#paste").showModal();
  commit({});
}
actions.paste = () => openPaste();
actions.fillIn = () => openPaste(store.now.scripts[currentEntry().script]);

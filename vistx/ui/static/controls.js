// One parameter's controls <-> its JSON value. Text that is no number goes to the server as it
// is, which is where values are judged.

function parseToken(token) {
  if (/^(none|null)$/i.test(token)) return null;
  return Number.isFinite(Number(token)) ? Number(token) : token;
}

function parseText(text) {
  const tokens = text.replace(/[()[\]"']/g, " ").split(/[\s,]+/).filter(Boolean).map(parseToken);
  return tokens.length > 1 ? tokens : (tokens[0] ?? null);
}

// 0.485 comes out of a float32 tensor with ten more digits.
const shortened = (part) => (Math.fround(part) === part && !Number.isInteger(part) ? +part.toPrecision(7) : part);

function formatValue(value) {
  return value === null ? "" : [value].flat().map((part) => shortened(part) ?? "None").join(", ");
}

function readField(field) {
  if (field.type === "checkbox") return field.checked;
  return field.tagName === "SELECT" ? JSON.parse(field.value || "null") : parseText(field.value);
}

function writeField(field, value) {
  if (field.type === "checkbox") field.checked = value;
  else field.value = field.tagName === "SELECT" ? JSON.stringify(value) : formatValue(value);
  followField(field);
}

const numbersOf = (field) => [readField(field) ?? JSON.parse(field.dataset.rest ?? "null")].flat();

// Show one slider for each number in the field, or its colour.
function followField(field) {
  const param = field.closest(".param");
  const numbers = numbersOf(field);
  const groups = [...param.querySelectorAll(".sliders")];
  const fitting = groups.find((group) => +group.dataset.count === numbers.length);
  if (fitting) {
    for (const group of groups) group.hidden = group !== fitting;
    [...fitting.children].forEach((slider, i) => (slider.value = numbers[i]));
    fitting.classList.toggle("off", readField(field) === null);
  }
  const picker = param.querySelector("[type=color]");
  if (picker && numbers.every((n) => Number.isInteger(n) && n >= 0 && n <= 255)) {
    const hex = (i) => (numbers[i] ?? numbers[0]).toString(16).padStart(2, "0");
    picker.value = `#${hex(0)}${hex(1)}${hex(2)}`;
  }
}

// Bring a parameter's field and its other controls in line with the one that was just used.
function syncParam(used) {
  const field = used.closest(".param").querySelector("[name]");
  if (used.type === "range") {
    const sliders = [...used.parentElement.children];
    const typed = numbersOf(field);
    const isTyped = typed.length === sliders.length && typed.every(Number.isFinite);
    // From the field, so that the other numbers are not rounded to their sliders' steps.
    const numbers = isTyped ? typed : sliders.map((slider) => slider.valueAsNumber);
    const i = sliders.indexOf(used);
    numbers[i] = used.valueAsNumber;
    if (used.title.endsWith("min")) numbers[i + 1] = Math.max(numbers[i], numbers[i + 1]);
    if (used.title.endsWith("max")) numbers[i - 1] = Math.min(numbers[i], numbers[i - 1]);
    field.value = formatValue(numbers);
  } else if (used.type === "color") {
    field.value = formatValue([1, 3, 5].map((i) => parseInt(used.value.slice(i, i + 2), 16)));
  } else if (used.dataset.fill) {
    field.value = used.dataset.fill;
  }
  followField(field);
}

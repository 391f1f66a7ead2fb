// The legend's switches. A class that is off stays off in every tab, until other images are opened.

const classRules = document.head.appendChild(make("style"));

function drawLegend({ hidden_classes: hidden }) {
  for (const box of findAll(".class-list input")) box.checked = !hidden.includes(box.value);
  const rules = hidden.map((key) => `.vx .${CSS.escape(`k-${key}`)} { display: none; }`).join("");
  if (classRules.textContent !== rules) classRules.textContent = rules;
}
drawers.push(drawLegend);

on("change", ".class-list input", ({ value, checked }) => {
  const others = store.now.hidden_classes.filter((key) => key !== value);
  change({ hidden_classes: checked ? others : [...others, value] });
});

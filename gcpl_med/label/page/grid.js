// The surest suggestions of one class, to confirm at once.

import { $, action, dot, element, get, percent, thumb } from "./common.js";
import { save } from "./history.js";
import { KEYS } from "./single.js";
import { colourOf, status } from "./status.js";

let label = null;
const kept = new Set();

export async function showGrid(name = label ?? status.classes[0].name) {
  const { images, total } = await get("grid", { label: name });
  label = name;
  kept.clear();
  $("grid-classes").replaceChildren(...status.classes.map((item, at) => element(
    "button",
    { "aria-pressed": item.name === label, onclick: action(() => showGrid(item.name)) },
    dot(item.colour),
    `${item.name} `,
    at < KEYS.length ? element("kbd", {}, KEYS[at]) : "",
  )));
  $("grid-remark").textContent = total
    ? `The surest ${images.length} of ${total.toLocaleString("en")} suggested as ${label}. ` +
      "Click any that are wrong to leave them out."
    : `No unlabelled image is suggested as ${label}. Label some one by one.`;
  $("cells").replaceChildren(...images.map(([image, share]) => {
    kept.add(image);
    const onclick = ({ currentTarget }) => {
      if (!kept.delete(image)) kept.add(image);
      currentTarget.ariaPressed = kept.has(image);
      showCount();
    };
    const properties = { "aria-pressed": true, "--colour": colourOf(label), onclick };
    return thumb(image, properties, percent(share));
  }));
  showCount();
}

function showCount() {
  $("confirm").replaceChildren(`Confirm ${kept.size} as ${label} `, element("kbd", {}, "Enter"));
  $("confirm").disabled = !kept.size;
}

$("confirm").onclick = action(async () => {
  await save([...kept], label, "grid");
  await showGrid();
});

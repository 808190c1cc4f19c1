// The surest suggestions of one class, to confirm at once.

import { chips, classMenu } from "./cells.js";
import { $, action, count, element, firstClick, pause, percent, post, thumb } from "./common.js";
import { save } from "./history.js";
import { client } from "./identity.js";
import { showImage } from "./single.js";
import { colourOf, status } from "./status.js";
import { reveal, views } from "./views.js";

const SEEN_MS = 1000; // a grid cannot be confirmed sooner after its last picture has appeared
const shown = new Map(); // image → its cell
const doubted = new Map(); // image → the class that it is given instead, or null if it is left out
let label = null, seen = false;

const choiceOf = (image) => (doubted.has(image) ? doubted.get(image) : label);

async function showGrid(name = label) {
  if (!colourOf(name)) name = status.classes[0].name;
  const { images, total } = await post("grid", undefined, { label: name, client });
  [label, seen] = [name, false];
  $("grid-classes").replaceChildren(...chips(label, action(showGrid)));
  $("grid-remark").textContent = total
    ? `The surest ${images.length} of ${count(total)} suggested as ${label}. ` +
      "Click any that are wrong to leave them out, or give them their class."
    : `No image is waiting to be confirmed as ${label}. Label some one by one.`;
  shown.clear();
  for (const [image, share] of images) shown.set(image, cell(image, share));
  $("cells").replaceChildren(...shown.values());
  reveal("grid");
  $("cells").scrollTop = 0;
  render();
  const unshown = (picture) => () => doubted.set(picture.alt, null);
  const pictures = [...$("cells").querySelectorAll("img")];
  await Promise.all(pictures.map((picture) => picture.decode().catch(unshown(picture))));
  if (images.length) await pause(SEEN_MS);
  seen = true;
  render();
}

function cell(image, share) {
  const choose = (name) => {
    if (name === label) doubted.delete(image);
    else doubted.set(image, name);
    render();
  };
  const toggle = () => choose(choiceOf(image) ? null : label);
  const enlarge = action(() => showImage(image, { view: "grid", chosen: drop }));
  return element(
    "div",
    { className: "cell" },
    thumb(image, { onclick: toggle }, percent(share)),
    element("button", { className: "enlarge", "aria-label": `Enlarge ${image}`, onclick: enlarge }, "⤢"),
    classMenu(image, label, "Leave out", choose),
  );
}

function drop(image) {
  shown.get(image)?.remove();
  shown.delete(image);
  doubted.delete(image);
}

function render() {
  for (const [image, made] of shown) {
    if (doubted.get(image) && !colourOf(doubted.get(image))) doubted.set(image, null);
    const choice = choiceOf(image);
    made.style.setProperty("--colour", colourOf(choice) ?? "");
    made.querySelector(".thumb").ariaPressed = Boolean(choice);
    made.querySelector("select").value = choice ?? "";
  }
  const choices = [...shown.keys()].map(choiceOf);
  const kept = choices.filter((choice) => choice === label).length;
  const others = choices.filter(Boolean).length - kept;
  const words = `Confirm ${kept} as ${label}${others ? `, and ${others} as you chose` : ""} `;
  $("confirm").replaceChildren(words, element("kbd", {}, "Enter"));
  $("confirm").disabled = !shown.size || !seen;
}

$("confirm").onclick = firstClick(action(async () => {
  const labels = Object.fromEntries([...shown.keys()].map((image) => [image, choiceOf(image)]));
  try {
    await save("grid", labels);
  } catch (error) {
    if (error.conflict) await showGrid(); // the choices stay, and what was taken goes
    throw error;
  }
  await showGrid();
}));

views.grid = {
  open: showGrid,
  resume() {
    reveal("grid");
    render();
  },
};

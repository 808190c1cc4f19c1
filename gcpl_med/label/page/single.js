// One image, with the model's suggestion.

import { $, action, address, complain, dot, element, get, percent, post, thumb } from "./common.js";
import { save } from "./history.js";
import { colourOf, status } from "./status.js";
import { fit } from "./zoom.js";

export const KEYS = "1234567890";
const SETTLE_MS = 700; // a suggestion that has only just changed has not been read yet
let card = null, heat = false, changedAt = -SETTLE_MS;

const suggested = () => card?.probabilities[0]?.[0];

export const showNext = async () => show(await post("next"));
export const showImage = async (image) => show(await get("card", { image }));

async function show(next) {
  card = next;
  $("finished").hidden = Boolean(card);
  $("picture").hidden = !card;
  fit();
  if (card) {
    $("picture").src = address("picture", { image: card.image });
    await $("picture").decode().catch(() => complain(new Error("This file cannot be shown. Skip it.")));
  }
  render();
  showHeat();
}

/** Follow a new model or a new class without leaving the image. */
export async function refreshSingle() {
  const shown = card;
  if (shown && shown.version < status.version) {
    const [before, fresh] = [suggested(), await get("card", { image: shown.image })];
    if (card !== shown) return;
    card = fresh;
    if (suggested() !== before) changedAt = performance.now();
    render();
    showHeat();
  } else if ($("classes").children.length !== status.classes.length) render();
}

function remark() {
  if (!card) return "";
  if (card.label) return `You labelled this ${card.label}. Choose a class to change that.`;
  if (!suggested()) return "Press a number, or click. Suggestions start once two classes have a label.";
  if (card.unfamiliar) return "This looks unlike the images that the model knows.";
  const unknown = status.classes.length - card.probabilities.length;
  if (unknown) return `The model has yet to learn ${unknown} of the classes, and cannot suggest those.`;
  return "Press a number to label, or Enter to accept.";
}

function render() {
  const shares = new Map(card?.probabilities);
  $("name").textContent = card?.image ?? "";
  $("suggestion").textContent = suggested()
    ? `Suggested: ${suggested()}`
    : card ? "Which class is this?" : "All done";
  $("remark").textContent = remark();
  $("accept").disabled = $("heat").disabled = !suggested();
  $("skip").disabled = !card;
  $("classes").replaceChildren(...status.classes.map(({ name, colour }, at) => element(
    "button",
    {
      className: name === suggested() ? "suggested" : "",
      "aria-current": name === card?.label,
      "--colour": colour,
      "--share": `${100 * (shares.get(name) ?? 0)}%`,
      disabled: !card,
      onclick: () => choose(name),
    },
    at < KEYS.length ? element("kbd", {}, KEYS[at]) : "",
    dot(colour),
    name,
    element("span", { className: "share" }, shares.has(name) ? percent(shares.get(name)) : ""),
  )));
  $("similar").replaceChildren(...(card?.similar ?? []).map(([image, label]) =>
    thumb(image, { onclick: action(() => showImage(image)) }, dot(colourOf(label)), label)));
}

async function showHeat() {
  const shown = card;
  $("heat").ariaPressed = heat;
  $("legend").hidden = !heat || !suggested();
  if ($("legend").hidden) return;
  $("legend").textContent = "Working out the heat map…";
  const map = element("img", { src: address("heat", { image: shown.image, v: shown.version }) });
  const loaded = await map.decode().then(() => true, () => false);
  if (card !== shown || !heat) return;
  if (!loaded) return void ($("legend").textContent = "There is no heat map of this image.");
  $("picture").src = map.src;
  const [[favoured], [rival]] = shown.probabilities;
  $("legend").replaceChildren(dot("#ff8c00"), `favours ${favoured}`, dot("#006eff"), `favours ${rival}`);
}

const choose = action(async (label) => {
  await save([card.image], label, "single", card.label);
  await showNext();
});

$("skip").onclick = () => choose(null);
$("accept").onclick = () => performance.now() - changedAt > SETTLE_MS && choose(suggested());
$("heat").onclick = () => {
  heat = !heat;
  if (!heat) $("picture").src = address("picture", { image: card.image });
  showHeat();
};

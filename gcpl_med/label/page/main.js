// Views, keys, export, and the poll that follows the learner.

import { $, action, complain, post } from "./common.js";
import { showGrid } from "./grid.js";
import { undo } from "./history.js";
import { KEYS, refreshSingle, showImage, showNext } from "./single.js";
import { refreshStatus } from "./status.js";

const POLL_MS = 1000;

function open(view) {
  for (const name of ["single", "grid"]) {
    $(name).hidden = name !== view;
    $(`show-${name}`).ariaPressed = name === view;
  }
}

$("show-grid").onclick = action(() => showGrid().then(() => open("grid")));
$("show-single").onclick = action(async () => {
  if ($("single").hidden) await showNext(); // the grid may have labelled the last one
  open("single");
});

$("undo").onclick = action(async () => {
  const { images, label, source } = await undo();
  await (source === "grid" ? showGrid(label) : showImage(images[0]));
  open(source);
});

const addClass = action(async () => {
  await post("classes", { name: $("new-class").value });
  $("add-class").reset();
  document.activeElement.blur();
  await refreshStatus();
  await refreshSingle();
});
$("add-class").onsubmit = (event) => {
  event.preventDefault();
  addClass();
};

async function exportAs(run) {
  const show = (text, command) => {
    $("exported").textContent = text;
    Object.assign($("command"), { textContent: command, hidden: !command });
  };
  $("export-run").disabled = $("export-table").disabled = true;
  show(run ? "Training on the whole folder. You can close this and go on labelling." : "");
  await post("export", undefined, { run }).then(
    ({ path, command }) => show(`Saved as ${path}. To use it:`, command),
    (error) => show(error.message),
  );
  $("export-run").disabled = $("export-table").disabled = false;
}
$("open-export").onclick = () => $("export").showModal();
$("export").onclose = () => $("open-export").blur();
$("export-table").onclick = () => exportAs(false);
$("export-run").onclick = () => exportAs(true);

function buttonFor(key) {
  const single = $("grid").hidden;
  if (KEYS.includes(key)) return $(single ? "classes" : "grid-classes").children[KEYS.indexOf(key)];
  const ids = single
    ? { enter: "accept", s: "skip", h: "heat", g: "show-grid", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out" }
    : { enter: "confirm", g: "show-single" };
  return $({ ...ids, u: "undo" }[key]);
}

document.onkeydown = (event) => {
  const { key, target, repeat, ctrlKey, metaKey, altKey } = event;
  if (repeat || altKey || $("export").open || target.matches("input")) return;
  if (key === "Enter" && target.matches("button")) return; // reached with Tab
  const button = ctrlKey || metaKey ? key === "z" && $("undo") : buttonFor(key.toLowerCase());
  if (!button) return;
  event.preventDefault();
  button.click();
};
// A clicked button must not keep the focus, or Enter would press it again.
document.onclick = ({ detail, target }) => detail && target.closest("button")?.blur();

async function poll() {
  await refreshStatus().then(refreshSingle).catch(complain);
  setTimeout(poll, POLL_MS);
}

await action(() => refreshStatus().then(showNext))();
poll();

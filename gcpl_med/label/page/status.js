// The header and footer: what the learner is doing, progress by class, and the accuracy.

import { $, dot, element, get, percent } from "./common.js";

export const status = { classes: [] };
export const colourOf = (name) => status.classes.find((item) => item.name === name)?.colour;
const count = (number) => number.toLocaleString("en");

function activity() {
  const { fault, waiting, encoded, learning, learned, has_model } = status;
  if (fault) return fault;
  let model = "Ready";
  if (has_model) model = learned ? `Learned from ${count(learned)} labels` : "Using the given run";
  if (learning) model = "Learning…";
  return waiting ? `${model} · read ${count(encoded)} of ${count(encoded + waiting)} images` : model;
}

export async function refreshStatus() {
  const { classes, estimate, unreadable } = Object.assign(status, await get("status"));
  const texts = {
    folder: status.folder,
    store: status.store,
    method: status.method,
    activity: activity(),
    labelled: `${count(status.labelled)} labelled`,
    total: `of ${count(status.images)}${unreadable ? `; ${count(unreadable)} unreadable` : ""}`,
    accuracy: estimate.accuracy === null
      ? "No estimate of accuracy yet"
      : `Roughly ${percent(Math.min(estimate.accuracy, 0.99))} accurate`,
    trials: estimate.trials
      ? `It had ${estimate.right} of your last ${estimate.trials} labels right beforehand. ` +
        "It asks about the hard images."
      : "It comes from suggestions made before your labels.",
  };
  for (const [id, text] of Object.entries(texts)) {
    if ($(id).textContent !== text) $(id).textContent = text;
  }
  $("activity").classList.toggle("busy", Boolean(status.learning || status.waiting));
  $("shares").replaceChildren(
    ...classes.filter((item) => item.labelled).map(({ colour, labelled }) =>
      element("span", { "--colour": colour, "--count": labelled })),
  );
  $("counts").replaceChildren(
    ...classes.map(({ name, colour, labelled }) =>
      element("span", {}, dot(colour), `${name} `, element("b", {}, count(labelled)))),
  );
}

// The header and footer: what the learner is doing, progress by class, and the accuracy.

import { $, action, count, dot, element, get } from "./common.js";

export const status = { classes: [] };
export const colourOf = (name) => status.classes.find((item) => item.name === name)?.colour;
let requests = 0, latest = 0;

function activity() {
  const { fault, waiting, encoded, learning, learned, has_model } = status;
  if (fault) return fault;
  let model = "Ready";
  if (has_model) model = learned ? `Learned from ${count(learned)} labels` : "Using the model that was given";
  if (learning) model = "Learning…";
  return waiting ? `${model} · read ${count(encoded)} of ${count(encoded + waiting)} images` : model;
}

function accuracy({ low, high }) {
  if (low === null) return "No estimate of accuracy yet";
  return `Likely ${Math.round(100 * low)}% to ${Math.round(100 * high)}% accurate`;
}

function warnings({ unreadable, notices }) {
  const some = (number, noun) => number && `${count(number)} ${noun}${number > 1 ? "s" : ""}`;
  return [some(unreadable, "unreadable file"), some(notices.length, "notice")].filter(Boolean);
}

export async function showNotices() {
  const files = (await get("unreadable")).map(([image, why]) => `Cannot read ${image}: ${why}.`);
  const lines = [...status.notices, ...files];
  $("notice-list").replaceChildren(...lines.map((line) => element("li", {}, line)));
  $("notices").showModal();
}
$("open-notices").onclick = action(showNotices);

export async function refreshStatus() {
  const request = ++requests, answer = await get("status");
  if (request < latest) return; // it was overtaken
  latest = request;
  const { classes, estimate } = Object.assign(status, answer);
  const texts = {
    folder: status.folder,
    store: status.store,
    method: `Model: ${status.model_title}.`,
    activity: activity(),
    labelled: `${count(status.labelled)} labelled`,
    total: `of ${count(status.images)}`,
    "open-notices": warnings(status).join(", "),
    accuracy: accuracy(estimate),
    trials: estimate.trials
      ? `${estimate.right} of its last ${estimate.trials} suggestions were right.`
      : "It needs ten labels given one by one.",
  };
  for (const [id, text] of Object.entries(texts)) {
    if ($(id).textContent !== text) $(id).textContent = text;
  }
  $("open-notices").hidden = !texts["open-notices"];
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

// Saves labels, and remembers how to take this page's own ones back.

import { $, post } from "./common.js";
import { refreshStatus } from "./status.js";

const steps = [];

/** `before` is the label that a single image had. A label of null skips. */
export async function save(images, label, source, before = null) {
  await post("labels", { labels: Object.fromEntries(images.map((i) => [i, label])), source });
  steps.push({ images, label, source, before });
  changed();
}

export async function undo() {
  const step = steps.at(-1);
  if (step.before) await post("labels", { labels: { [step.images[0]]: step.before } });
  else await post("forget", { images: step.images });
  steps.pop();
  changed();
  return step;
}

function changed() {
  $("undo").disabled = !steps.length;
  refreshStatus().catch(() => {}); // the poll reports a lost server
}

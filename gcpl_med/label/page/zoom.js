// Wheel to zoom about the pointer, drag to pan, double-click to fit.

import { $ } from "./common.js";

const MOST = 32;
const stage = $("stage");
let scale = 1, x = 0, y = 0;

function place() {
  const within = (value, length) => {
    const limit = ((scale - 1) * length) / 2;
    return Math.max(-limit, Math.min(limit, value));
  };
  [x, y] = [within(x, stage.clientWidth), within(y, stage.clientHeight)];
  $("picture").style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
}

/** About a point that is given from the centre of the stage. */
export function zoom(factor, aboutX = 0, aboutY = 0) {
  const change = Math.max(1, Math.min(MOST, scale * factor)) / scale;
  [scale, x, y] = [scale * change, aboutX + (x - aboutX) * change, aboutY + (y - aboutY) * change];
  place();
}

export const fit = () => zoom(0);

stage.onwheel = (event) => {
  event.preventDefault();
  const { left, top, width, height } = stage.getBoundingClientRect();
  const about = [event.clientX - left - width / 2, event.clientY - top - height / 2];
  zoom(Math.exp(-event.deltaY / 400), ...about);
};
stage.onpointerdown = (event) => stage.setPointerCapture(event.pointerId);
stage.onpointermove = (event) => {
  if (!stage.hasPointerCapture(event.pointerId)) return;
  [x, y] = [x + event.movementX, y + event.movementY];
  place();
};
stage.ondblclick = $("zoom-fit").onclick = fit;
$("zoom-in").onclick = () => zoom(1.5);
$("zoom-out").onclick = () => zoom(1 / 1.5);

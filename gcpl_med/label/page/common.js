// Requests and elements. Names are only ever set as text.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => (share > 0.99 ? ">99%" : `${Math.round(100 * share)}%`);
export const address = (path, query) => `/gcpl/${path}?${new URLSearchParams(query)}`;

export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Earlier labels are saved; start it again.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server failed (${response.status}).`);
}

export const get = async (path, query) => (await request(address(path, query))).json();

export async function post(path, body, query) {
  const headers = { "Content-Type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(body) };
  return (await request(address(path, query), options)).json();
}

/** Keys that start with -- are style variables, and aria- keys are attributes. */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("--")) made.style.setProperty(key, value);
    else if (key.startsWith("aria-")) made.setAttribute(key, value);
    else made[key] = value;
  }
  made.append(...children);
  return made;
}

export const dot = (colour) => element("span", { className: "dot", "--colour": colour });

export function thumb(image, properties, ...caption) {
  const picture = element("img", { src: address("picture", { image, side: 256 }), alt: image });
  const text = element("span", {}, ...caption);
  return element("button", { className: "thumb", title: image, ...properties }, picture, text);
}

let dismissal;
export function complain(error) {
  Object.assign($("message"), { textContent: error.message, hidden: false });
  clearTimeout(dismissal);
  dismissal = setTimeout(() => ($("message").hidden = true), 6000);
}

let busy = false;
/** One action at a time, so that a quick second key cannot label an image not yet seen. */
export const action = (work) => async (...values) => {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  try {
    await work(...values);
  } catch (error) {
    complain(error);
  } finally {
    document.body.ariaBusy = busy = false;
  }
};

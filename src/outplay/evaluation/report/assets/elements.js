"use strict";
// Every string reaches the page as a text node. Nothing here parses markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function replace(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

/** Like `replace`. If a button in `node` has the focus, the new button at its index gets it. */
function replaceKeepingFocus(node, ...children) {
  const index = [...node.querySelectorAll("button")].indexOf(document.activeElement);
  replace(node, ...children).querySelectorAll("button")[index]?.focus({ preventScroll: true });
  return node;
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
const figure = (value) =>
  typeof value === "number" ? (Number(value.toFixed(3)) || 0).toLocaleString("en") : asText(value);
const plural = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
const label = (text, kind = "") => html("span", { class: `label ${kind}` }, text);
const quiet = (...text) => html("span", { class: "quiet" }, text);
const titled = (title, ...content) => [html("h4", {}, title), content];

const TONES = { won: "good", solved: "good", lost: "bad", failed: "bad" };
const resultLabel = (result) => label(result, TONES[result]);

function shortened(text, length) {
  const line = asText(text).replace(/\s+/g, " ").trim();
  return line.length > length ? `${line.slice(0, length - 1)}…` : line;
}

function textBlock(value, kind = "") {
  const text = asText(value ?? "");
  return html("pre", { class: `text ${kind} ${text.trim() ? "" : "empty"}` }, text.trim() ? text : "(empty)");
}

/** A titled block of text, or nothing if the record has none. */
const textPart = (title, value, kind) => value != null && titled(title, textBlock(value, kind));

const facts = (pairs) =>
  html("dl", { class: "facts" }, pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

/** Its content is built when it is first opened. */
function fold(summary, build, open = false) {
  const body = html("div");
  const details = html("details", { class: "fold" }, html("summary", {}, summary), body);
  const ensure = () => details.open && !body.hasChildNodes() && replace(body, build());
  details.open = open;
  details.addEventListener("toggle", ensure);
  ensure();
  return details;
}

/** Scrolls a box to one of its children, and leaves the page where it is. */
function reveal(box, child) {
  if (!child) return;
  const lowest = child.offsetTop + child.offsetHeight - box.clientHeight + 2;
  box.scrollTop = Math.max(lowest, Math.min(box.scrollTop, child.offsetTop - 2));
}

// The parts of a page. Users' text gets in only as text nodes, by way of `el`.

const facts = await unpacked(document.getElementById("facts").textContent);

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** With control characters, such as those that reverse the text around them, spelled out. */
function printable(text) {
  return String(text).replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

/** Children may be nested in arrays. Empty ones are left out, so that `condition && child` works. */
function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, printable(value));
  }
  const present = children.flat(Infinity).filter(Boolean);
  element.append(...present.map((child) => (child instanceof Node ? child : printable(child))));
  return element;
}

const p = (...children) => el("p", {}, children);
const note = (...children) => el("p", { class: "note" }, children);
const list = (items) => el("ul", {}, items.map((item) => el("li", {}, item)));
const pair = (...children) => el("div", { class: "pair" }, children);

/** The heading and the first part stay on one sheet. */
function section(id, title, parts, kind = "") {
  const [first, ...rest] = parts.filter(Boolean);
  const lead = el("div", { class: "lead" }, el("h2", {}, title), first);
  return el("section", { id, class: kind, tabindex: -1 }, lead, rest);
}

function table(head, lines) {
  const line = (cells) => el("tr", {}, cells.map((cell, i) => el("td", { "data-label": head[i] }, cell || "–")));
  const names = el("tr", {}, head.map((name) => el("th", { scope: "col" }, name)));
  return el("div", { class: "table" }, el("table", {}, el("thead", {}, names), el("tbody", {}, lines.map(line))));
}

const opened = new Set();

/** The one way to leave something out: it says how much, and opens the rest. `items` come weightiest first. */
function cut(id, items, most, what, draw) {
  if (items.length <= most) return draw(items);
  const shown = opened.has(id) ? items : items.slice(0, most);
  const toggle = () => {
    opened.delete(id) || opened.add(id);
    whole.replaceWith(cut(id, items, most, what, draw));
    drawCharts();
    document.getElementById(`${id}-more`).focus();
  };
  const button = el("button", { id: `${id}-more`, click: toggle }, opened.has(id) ? "Show fewer" : "Show all");
  const whole = el("div", {}, draw(shown), note(`${count(shown.length)} of ${count(items.length)} ${what}. `, button));
  return whole;
}

const count = (amount) => amount.toLocaleString("en-US");
const plural = (amount, word) => `${count(amount)} ${word}${amount === 1 ? "" : "s"}`;
const number = (value, digits = 6) => (value == null ? "" : String(Number(value.toPrecision(digits))));
const signed = (value, digits = 6) => (value > 0 ? "+" : "") + number(value, digits);
const interval = (value, error, digits = 3) => signed(value, digits) + (error ? ` ± ${number(1.96 * error, 2)}` : "");
const percent = (share) => `${number(100 * share, 3)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const named = (values) => values.map((value) => [value, value]);
const joined = (items) => items.map((item, i) => [i && ", ", item]);
const smallest = (values) => -largest(values.map((value) => -value));
const descending = (items, size) => [...items].sort((a, b) => size(b) - size(a));
const distinct = (items) => [...new Set(items)];

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

/** Draws `sections()` now, and again for another width, theme or a printer. Returns the function that does. */
function showPage(sections) {
  const [root, main] = [document.documentElement, document.querySelector("main")];
  let width = innerWidth;
  const draw = () => {
    main.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
    main.replaceChildren(...sections().flat(Infinity).filter(Boolean));
    drawCharts();
    width = innerWidth;
  };
  const printing = (on) => () => {
    root.classList.toggle("printing", on);
    draw();
  };
  addEventListener("resize", () => width !== innerWidth && draw());
  addEventListener("beforeprint", printing(true));
  addEventListener("afterprint", printing(false));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  draw();
  return draw;
}

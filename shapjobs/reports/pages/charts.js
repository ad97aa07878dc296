// Every chart is made by `figure`, which gives it a caption, values by pointer and keyboard, and a table of them.

const KEYS = "Arrow keys read the values, Page Up and Page Down skip 30, and Enter follows one.";
const undrawn = new Map();
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const isNarrow = () => document.querySelector("main").clientWidth < 600;

/** Plotly reads a few tags in any text, links among them. */
const plain = (text) => printable(text).replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);

/** Short enough for an axis, and still told apart. The whole name is in the values. */
function shortened(names) {
  const most = isNarrow() ? 16 : 30;
  const short = names.map((name) => {
    const letters = [...printable(name)];
    if (letters.length <= most) return letters.join("");
    return [...letters.slice(0, most / 2), "…", ...letters.slice(1 - most / 2)].join("");
  });
  const alike = grouped(short.keys(), (i) => short[i]);
  return short.map((text, i) => plain(alike.get(text).length > 1 ? `${text} (${i + 1})` : text));
}

/** Names go by their places, so that Plotly never takes one for a number or a date. */
function namesAxis(names) {
  const range = [names.length - 0.5, -0.5];
  return { tickvals: [...names.keys()], ticktext: shortened(names), range, showgrid: false, zeroline: false };
}

const heightOf = (lines, each = 24) => Math.max(40 + each * lines, 100);

/**
 * Each trace has `marks`, one for each point, or a list of them for each line of a heat map.
 * A mark has `cells`, which `head` names, and may have `open`, which a click or Enter calls.
 * The keys begin at the first mark for which `isStart` holds.
 */
function figure(id, { title, about, head, traces, x, y, height = 240, layout = {}, isStart }) {
  const lines = traces.flatMap((trace, curve) => {
    const own = trace.type === "heatmap" ? trace.marks : [trace.marks ?? []];
    const point = (line, i) => ({ curveNumber: curve, pointNumber: trace.type === "heatmap" ? [line, i] : i });
    return own.map((marks, line) => marks.flatMap((mark, i) => (mark ? { ...mark, point: point(line, i) } : [])));
  });
  const said = (mark) => mark.cells.flatMap((cell, i) => (cell ? `${head[i]}: ${cell}` : []));
  const tip = (mark) => (Array.isArray(mark) ? mark.map(tip) : mark ? said(mark).map(plain).join("<br>") : "");
  const readout = el("output", {});
  const read = (mark) => (readout.textContent = mark ? printable(said(mark).join(" · ")) : "");
  // A finger has no hover, so a tap only shows the value, and offers to follow it.
  const tap = (mark) => {
    read(mark);
    if (mark?.open) readout.append(" ", el("button", { click: mark.open }, "Open"));
  };
  const label = `${title}. Arrow keys read its values.`;
  const chart = el("div", { id: `${id}-chart`, class: "chart", tabindex: 0, role: "application", "aria-label": label });
  chart.style.height = `${height}px`;
  let byTouch = false;
  chart.addEventListener("pointerdown", (event) => (byTouch = event.pointerType === "touch"), true);
  chart.addEventListener("focus", () => chart.matches(":focus-visible") && (readout.textContent = KEYS));
  walkByKeys(chart, lines.filter((line) => line.length), read, isStart);
  undrawn.set(chart, () => {
    const hover = (marks) => (marks ? { hovertext: tip(marks), hoverinfo: "text" } : { hoverinfo: "skip" });
    const data = traces.map(({ marks, ...trace }) => ({ ...trace, ...hover(marks) }));
    const settings = { displayModeBar: false, typesetMath: false };
    Plotly.newPlot(chart, data, { ...themed({ ...x, title: "" }, y), height, ...layout }, settings);
    const markAt = ({ points: [at] }) => [at.pointNumber].flat().reduce((m, i) => m[i], traces[at.curveNumber].marks);
    chart.on("plotly_hover", (event) => (byTouch ? tap : read)(markAt(event)));
    chart.on("plotly_click", (event) => (byTouch ? tap(markAt(event)) : markAt(event)?.open?.()));
  });
  const caption = el("figcaption", {}, el("b", {}, title), about && el("span", { class: "note" }, about));
  const axis = x?.title && el("p", { class: "axis" }, x.title); // text in the page wraps, and Plotly's does not
  return el("figure", {}, caption, chart, axis, readout, valuesTable(id, head, lines.flat()));
}

/** Those in view first, and one at a time, so that the page answers meanwhile. A printer cannot wait. */
async function drawCharts() {
  const main = document.querySelector("main");
  main.setAttribute("aria-busy", "true");
  while (undrawn.size) {
    if (!document.documentElement.classList.contains("printing")) await new Promise((go) => setTimeout(go));
    const [chart] = descending(undrawn.keys(), (each) => -Math.abs(each.getBoundingClientRect().top));
    if (chart?.isConnected) undrawn.get(chart)();
    undrawn.delete(chart);
  }
  main.removeAttribute("aria-busy");
}

function themed(x = {}, y = {}) {
  const [ink, line, card] = ["ink", "line", "card"].map(colour);
  const axis = ({ title, ...rest }) => ({
    automargin: true,
    fixedrange: true,
    gridcolor: line,
    zerolinecolor: colour("faint"),
    exponentformat: "e",
    title: { text: plain(title ?? ""), standoff: 6 },
    ...rest,
  });
  return {
    xaxis: axis(x),
    yaxis: axis(y),
    font: { family: "system-ui, sans-serif", size: 12, color: ink },
    margin: { l: 8, r: 16, t: 8, b: 8 },
    paper_bgcolor: card,
    plot_bgcolor: card,
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    dragmode: false, // or a swipe that starts on a chart would not scroll the page
    hoverlabel: { bgcolor: card, bordercolor: ink, font: { color: ink }, align: "left" },
  };
}

function walkByKeys(chart, lines, read, isStart) {
  let [line, place] = [0, -1];
  let start = isStart && lines[0] ? lines[0].findIndex(isStart) : -1;
  const within = (value, items) => Math.min(Math.max(value, 0), items.length - 1);
  const steps = {
    ArrowLeft: [0, -1],
    ArrowRight: [0, 1],
    ArrowUp: [-1, 0],
    ArrowDown: [1, 0],
    PageUp: [0, -30],
    PageDown: [0, 30],
    Home: [0, -Infinity],
    End: [0, Infinity],
  };
  chart.addEventListener("keydown", (event) => {
    if (event.key === "Enter") return lines[line]?.[place]?.open?.();
    if (!steps[event.key] || !lines.length || !chart.data) return;
    event.preventDefault();
    const isFirst = start >= 0 && event.key.startsWith("Arrow");
    const [down, along] = isFirst ? [0, 0] : steps[event.key];
    if (start >= 0) [place, start] = [start, -1];
    line = within(line + down, lines);
    place = within(place + (lines.length > 1 ? along : along + down), lines[line]);
    const mark = lines[line][place];
    if (mark.frame) showFrame(chart, mark.frame);
    else Plotly.Fx.hover(chart, [mark.point]);
    read(mark);
  });
  chart.addEventListener("blur", () => chart.data && (Plotly.Fx.unhover(chart), showFrame(chart)));
}

/** Around the current cell of a heat map, which Plotly's own hover does not mark. Without one, it is taken away. */
function showFrame(chart, frame) {
  const shapes = chart.layout.shapes ?? [];
  const others = shapes.filter((shape) => shape.name !== "current");
  const own = frame ? [{ type: "rect", name: "current", line: { color: colour("ink"), width: 2 }, ...frame }] : [];
  if (frame || others.length < shapes.length) Plotly.relayout(chart, { shapes: [...others, ...own] });
}

function valuesTable(id, head, marks) {
  const lines = (shown) => table(head, shown.map((mark) => mark.cells));
  const fill = () => details.childElementCount > 1 || details.append(cut(`${id}-values`, marks, 100, "values", lines));
  const toggle = () => (details.open ? (opened.add(`${id}-table`), fill()) : opened.delete(`${id}-table`));
  const details = el("details", { toggle }, el("summary", {}, "Values"));
  details.open = opened.has(`${id}-table`); // it outlives a new choice, and goes to the printer
  if (details.open) fill();
  return details;
}

function bars(values, marks, more = {}) {
  const marker = { color: colour("down") };
  return { type: "bar", orientation: "h", x: values, y: [...values.keys()], marker, marks, ...more };
}

function dots(x, y, marks, marker = {}) {
  const look = { size: 5, color: colour("down"), ...marker };
  return { type: "scatter", mode: "markers", x, y, marks, marker: look, cliponaxis: false };
}

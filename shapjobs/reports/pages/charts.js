// Every chart is made by `figure`, which gives it a caption, values by pointer and keyboard, and a table of them.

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
  const [range, tickfont] = [[names.length - 0.5, -0.5], { color: colour("ink") }];
  return { tickvals: [...names.keys()], ticktext: shortened(names), tickfont, ticklabelstandoff: 6, range, showgrid: false, zeroline: false };
}

const heightOf = (lines, each = 24) => Math.max(40 + each * lines, 100);

/**
 * A trace may have `marks`, one for each point. Otherwise `lines` lists the chart's marks, as pointer.js takes them.
 * `head` names the cells of a mark.
 */
function figure(id, { title, about, head, traces, lines = marksOf(traces), x, y, height = 240, layout = {}, ...reading }) {
  const label = `${title ?? x?.title ?? id}. Arrow keys read its values.`;
  const chart = el("div", { id: `${id}-chart`, class: "chart", tabindex: 0, role: "application", "aria-label": label });
  chart.style.height = `${height}px`;
  undrawn.set(chart, () => {
    const data = traces.map(({ marks, ...trace }) => trace);
    Plotly.newPlot(chart, data, { ...themed({ ...x, title: "" }, y), height, ...layout }, { staticPlot: true, typesetMath: false });
  });
  const along = traces[0]?.type === "bar" ? "y" : undefined;
  const plot = el("div", { class: "plot" }, chart, readable(chart, lines.filter((line) => line.length), { head, along, ...reading }));
  const caption = el("figcaption", {}, title && el("b", {}, title), about && el("span", { class: "note" }, about));
  const axis = x?.title && el("p", { class: "axis" }, x.title); // text in the page wraps, and Plotly's does not
  return el("figure", {}, caption, plot, axis, valuesTable(id, head, lines.flat()));
}

function marksOf(traces) {
  const allBars = traces.filter((trace) => trace.type === "bar");
  const aside = (trace) => (trace.type === "bar" ? (0.8 * (allBars.indexOf(trace) + 0.5)) / allBars.length - 0.4 : 0);
  const placed = (trace, mark, i) => ({ ...mark, x: (trace.base?.[i] ?? 0) + trace.x[i], y: trace.y[i] + aside(trace) });
  return traces.map((trace) => (trace.marks ?? []).map((mark, i) => placed(trace, mark, i)));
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
  const [soft, line, card] = ["soft", "line", "card"].map(colour);
  const axis = ({ title, ...rest }) => ({
    automargin: true,
    gridcolor: line,
    zerolinecolor: colour("faint"),
    exponentformat: "e",
    ...(title && { title: { text: plain(title), standoff: 6 } }),
    ...rest,
  });
  return {
    xaxis: axis(x),
    yaxis: axis(y),
    font: { family: "system-ui, sans-serif", size: 12, color: soft },
    margin: { l: 8, r: 16, t: 8, b: 8 },
    paper_bgcolor: card,
    plot_bgcolor: card,
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  };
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
  return { type: "bar", orientation: "h", x: values, y: [...values.keys()], marker, marks, width: more.name ? undefined : 0.62, ...more };
}

function dots(x, y, marks, marker = {}) {
  const look = { size: 5, color: colour("down"), ...marker };
  return { type: "scatter", mode: "markers", x, y, marks, marker: look, cliponaxis: false };
}

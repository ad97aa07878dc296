// The sections that run across days.

const DAY = 86_400_000;
const dateAt = (time) => new Date(time).toISOString().slice(0, 10);
const [firstTime, lastTime] = [days[0], days.at(-1)].map((day) => Date.parse(day.date));
const byDate = new Map(days.map((day) => [day.date, day]));

/** Every date of the period, so that one without a published day shows as a gap. */
const calendar = Array.from({ length: (lastTime - firstTime) / DAY + 1 || 0 }, (_, i) => dateAt(firstTime + i * DAY));

function timeAxis() {
  const range = [firstTime - DAY / 2, lastTime + DAY / 2].map((time) => new Date(time).toISOString());
  const some = { nticks: isNarrow() ? 3 : 7, tickangle: 0 };
  const ticks = calendar.length < 8 ? { dtick: DAY, tickformat: "%b %-d" } : some;
  return { type: "date", range, showgrid: false, ...ticks };
}

/** The chosen day, and each change of model or fill. */
function timeLines(choice) {
  const upright = (x, line) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line });
  const eve = (day) => new Date(Date.parse(day.date) - DAY / 2).toISOString();
  const changes = days.filter((day) => day.new_game);
  return [
    { ...upright(choice.day.date, { color: colour("faint"), width: 3 }), opacity: 0.5 },
    ...changes.map((day) => upright(eve(day), { color: colour("ink"), width: 1, dash: "dot" })),
  ];
}

/** `series` are [name, colour, dash, the function that gives a day's value]. `height` places an `alerted` cell. */
function overTime(id, choice, { title, about, unit, series, alerted = [], height }) {
  const causes = new Map(alerted.map((cell) => [days[cell.day].date, cell.cause]));
  const traces = series.map(([name, shade, dash, valueOf]) => {
    const y = calendar.map((date) => (byDate.has(date) ? (valueOf(byDate.get(date)) ?? null) : null));
    const open = (date) => goTo({ day: date, feature: choice.feature });
    const mark = (date, i) => y[i] !== null && { cells: [date, name, number(y[i]), causes.get(date)], open: open(date) };
    const alone = (value, i) => calendar.length < 60 || (y[i - 1] == null && y[i + 1] == null);
    const marker = { size: y.map((value, i) => (alone(value, i) ? 5 : 0)), opacity: 1, line: { width: 0 } };
    const line = { color: colour(shade), dash, width: 1.4 };
    return { type: "scatter", mode: "lines+markers", name, x: calendar, y, line, marker, marks: calendar.map(mark) };
  });
  return figure(id, {
    title,
    about,
    head: ["day", "measure", "value", "alert"],
    traces: alerted.length ? [...traces, alertDots(alerted, height)] : traces,
    x: timeAxis(),
    y: { title: unit },
    layout: { shapes: timeLines(choice), showlegend: series.length > 1, hovermode: "x" },
    isStart: (mark) => mark.cells[0] === choice.day.date,
  });
}

/** They take no pointer. Each is wider than a day, and would hide its neighbours' values. */
function alertDots(cells, y) {
  const marker = { symbol: "triangle-up", size: 9, color: colour("up"), line: { color: colour("card"), width: 1 } };
  return { ...dots(cells.map((cell) => days[cell.day].date), cells.map(y), null, marker), name: "alert" };
}

function featureSection(choice) {
  const cells = choice.cells.filter((cell) => cell.feature === choice.feature);
  const today = cells.find((cell) => cell.day === choice.day.place);
  const title = `Feature ${choice.feature}${choice.segment ? `: ${choice.segment}` : ""}`;
  const trends = days.length > 1 && cells.length ? featureTrends(cells, choice) : [];
  const alert = today?.cause && p(el("mark", {}, `Alert on ${choice.day.date}: ${today.cause}.`), " ", evidence(today));
  const parts = [
    trends.length && [alert, trends[0]],
    trends.length > 1 && pair(trends.slice(1)),
    choice.segment && note("Its alerts and the range of its input are kept only for all rows together."),
    dependence(choice),
  ];
  return section("feature", title, parts);
}

function featureTrends(cells, choice) {
  const byDay = new Map(cells.map((cell) => [cell.day, cell]));
  const of = (name) => (day) => byDay.get(day.place)?.[name];
  const attribution = overTime("trend", choice, {
    title: "Its attribution, day by day",
    about: days.some((day) => day.new_game) && "A dotted upright marks a new model or fill: its sides do not compare.",
    unit: choice.meaning.unit,
    series: [["mean absolute", "down", "solid", of("mean_abs")], ["mean", "soft", "dot", of("mean")]],
    alerted: cells.filter((cell) => cell.cause),
    height: (cell) => cell.mean_abs,
  });
  const range = [
    ["greatest", "faint", "dash", of("input_max")],
    ["mean", "down", "solid", of("input_mean")],
    ["least", "faint", "dot", of("input_min")],
  ];
  const gaps = [["share missing", "down", "solid", of("null_rate")]];
  return [
    attribution,
    cells.some((cell) => cell.input_min != null) && overTime("input", choice, { title: "Its input", series: range }),
    cells.some((cell) => cell.null_rate) && overTime("gaps", choice, { title: "Its share of missing values", series: gaps }),
  ].filter(Boolean);
}

function driftSection(choice) {
  if (days.length < 2 || !(alertedDays.size || choice.whole.some((cell) => cell.psi != null))) return null;
  const weight = (cells) => sum(cells.map((cell) => cell.mean_abs));
  const alerted = (cells) => cells.filter((cell) => cell.cause).length;
  const groups = descending(descending(grouped(choice.whole, (cell) => cell.feature).values(), weight), alerted);
  const most = Math.max(groups.filter(alerted).length, 12);
  return section("drift", `Drift: ${count(alertedDays.size)} of ${plural(days.length, "day")} alerted`, [
    cut("map", groups, most, "features: all that alerted, then the largest", (shown) => driftMap(shown, choice)),
    allRowsNote(choice),
    alertedDays.size && alertList(),
  ]);
}

function alertList() {
  const all = [...alerts, ...scoreAlerts];
  const orders = {
    newest: ["the newest first", () => descending(all, (cell) => cell.day)],
    oldest: ["the oldest first", () => descending(all, (cell) => -cell.day)],
    gravest: ["the gravest first", () => all],
    feature: ["by feature", () => descending(all, (cell) => cell.day).sort((a, b) => a.feature.localeCompare(b.feature))],
  };
  const order = Object.hasOwn(orders, asked().get("order")) ? asked().get("order") : "newest";
  const line = (cell) => {
    const isScore = scoreAlerts.includes(cell);
    const choice = { ...choiceOf(cell), ...(isScore && { feature: "" }) };
    return [
      link({ ...choice, at: isScore ? "score" : "changes" }, days[cell.day].name),
      link({ ...choice, at: isScore ? "score" : "feature" }, cell.feature + whose(cell)),
      cell.cause,
      signed(cell.mean_shift, 2),
      number(cell.psi, 2),
    ];
  };
  const lines = (shown) => table(["Day", "Feature", "Cause", "Mean against the baseline's", "PSI"], shown.map(line));
  const options = Object.entries(orders).map(([key, [text]]) => [key, text]);
  return [p(chooser("order", "Alerts,", options, order)), cut("alerts", orders[order][1](), 8, "alerts", lines)];
}

function driftMap(groups, choice) {
  const features = groups.map((cells) => cells[0].feature);
  const grid = groups.map((cells) => {
    const own = new Map(cells.map((cell) => [days[cell.day].date, cell]));
    return calendar.map((date) => (own.get(date)?.psi == null && !own.get(date)?.cause ? null : own.get(date)));
  });
  const describe = (cell) => [days[cell.day].date, cell.feature, number(cell.psi), signed(cell.mean_shift), cell.cause];
  const mark = (cell, line) => {
    const [x0, x1] = [-1, 1].map((side) => new Date(Date.parse(days[cell.day].date) + (side * DAY) / 2).toISOString());
    const open = goTo({ ...choiceOf(cell), at: cell.cause ? "changes" : "feature" });
    return { cells: describe(cell), open, frame: { x0, x1, y0: line - 0.5, y1: line + 0.5 } };
  };
  const scale = { tickvals: [-2, -1, 0, 1], ticktext: ["0.01", "0.1", "1", "10"], title: { text: "PSI" } };
  const map = {
    type: "heatmap",
    x: calendar,
    z: grid.map((cells) => cells.map((cell) => cell && Math.log10(Math.max(cell.psi, 0.01)))),
    marks: grid.map((cells, line) => cells.map((cell) => cell && mark(cell, line))),
    zmin: -2,
    zmax: 1.3,
    ygap: 1,
    hoverongaps: false,
    colorscale: [[0, colour("card")], [1, colour("down")]],
    colorbar: { ...scale, thickness: 8, outlinewidth: 0, xpad: 2 },
  };
  const alerted = groups.flat().filter((cell) => cell.cause);
  return figure("drift", {
    title: "Each day's attributions against its baseline's, over all rows",
    about: "PSI is 0 for the same distribution. A triangle is an alert: choose it to go to its day.",
    head: ["day", "feature", "PSI", "mean against the baseline's", "alert"],
    traces: [map, alertDots(alerted, (cell) => features.indexOf(cell.feature))],
    x: timeAxis(),
    y: namesAxis(features),
    height: heightOf(Math.max(features.length, 4), 20),
    layout: { shapes: timeLines(choice) },
    isStart: (each) => each.cells[0] === choice.day.date,
  });
}

function healthSection(choice) {
  const { counts, run_id, published_at } = choice.day;
  const fates = { explained: "explained", filtered: "filtered out", rejected: "rejected", waiting: "await a label" };
  const shown = Object.keys(fates).filter((name) => name !== "waiting" || days.some((day) => day.counts.waiting));
  const looks = [["down", "solid"], ["faint", "dash"], ["up", "dot"], ["calm", "dashdot"]];
  const rows = shown.map((name, i) => [fates[name], ...looks[i], (day) => day.counts[name]]);
  const seconds = [["seconds", "down", "solid", (day) => day.seconds]];
  const absent = calendar.length - days.length;
  return section("health", "Run health", [
    p(`${count(counts.read)} rows read = ${shown.map((name) => `${count(counts[name])} ${fates[name]}`).join(" + ")}.`),
    allRowsNote(choice),
    counts.stopped_short && p(`${count(counts.stopped_short)} stopped short of their target.`),
    absent > 0 && p(el("mark", {}, `Not published in this period: ${plural(absent, "day")}.`)),
    facts.other_days && p(`Outside this page: ${plural(facts.other_days, "published day")}. --date shows others.`),
    days.length > 1 &&
      pair(
        overTime("counts", choice, { title: "Rows", series: rows }),
        overTime("seconds", choice, { title: "Seconds of workers' time", series: seconds }),
      ),
    note(`Run ${run_id}, published ${published_at}.`),
  ]);
}

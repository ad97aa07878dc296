// Charts that run across days.

const DAY = 86_400_000;
const dateAt = (time) => new Date(time).toISOString().slice(0, 10);
const [firstTime, lastTime] = [days[0], days.at(-1)].map((day) => Date.parse(day.date));
const byDate = new Map(days.map((day) => [day.date, day]));

/** Every date of the period, so that one without a published day shows as a gap. */
const calendar = Array.from({ length: (lastTime - firstTime) / DAY + 1 || 0 }, (_, i) => dateAt(firstTime + i * DAY));

function timeAxis(dates = calendar) {
  const range = [Date.parse(dates[0]) - DAY / 2, Date.parse(dates.at(-1)) + DAY / 2].map((time) => new Date(time).toISOString());
  const some = { nticks: isNarrow() ? 3 : 7, tickangle: 0 };
  const ticks = dates.length < 8 ? { dtick: DAY, tickformat: "%b %-d" } : some;
  return { type: "date", range, showgrid: false, ...ticks };
}

/** The chosen day, and each change of model or fill. */
function timeLines(choice) {
  const upright = (x, line) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line });
  const eve = (day) => new Date(Date.parse(day.date) - DAY / 2).toISOString();
  const changes = days.filter((day) => day.new_game);
  return [
    { ...upright(choice.day.date, { color: colour("faint"), width: 1.5 }), layer: "below" },
    ...changes.map((day) => upright(eve(day), { color: colour("ink"), width: 1, dash: "dot" })),
  ];
}

/**
 * `lines` have a `day` each. `measures` maps the names of their numbers to words: the first is drawn as a line.
 * `bands` are pairs of such names, the widest first. A day has one mark, with all its measures.
 */
function overTime(id, choice, { lines, measures, bands = [], format = number, y, dates = calendar, ...rest }) {
  const onDate = new Map(lines.map((line) => [days[line.day].date, line]).filter(([date]) => date >= dates[0] && date <= dates.at(-1)));
  const valuesOf = (name) => calendar.map((date) => onDate.get(date)?.[name] ?? null);
  const [main] = Object.keys(measures);
  const values = valuesOf(main);
  const isAlone = (i) => dates.length < 40 || (values[i - 1] == null && values[i + 1] == null);
  const marker = { size: values.map((_, i) => (isAlone(i) ? 5 : 0)), opacity: 1, line: { width: 0 } };
  const trace = { type: "scatter", mode: "lines+markers", x: calendar, y: values, line: { color: colour("down"), width: 1.5 }, marker };
  const mark = (line) => {
    const [x, isAlert] = [days[line.day].date, Boolean(line.cause)];
    const cells = [x, ...Object.keys(measures).map((name) => line[name] != null && format(line[name])), line.cause];
    return { x, y: line[main], cells, isAlert, open: goTo({ day: x, feature: choice.feature }) };
  };
  const marks = [...onDate.values()].filter((line) => line[main] != null).map(mark);
  return figure(id, {
    head: ["day", ...Object.values(measures), "alert"],
    traces: [...bands.map((band) => shaded(...band.map(valuesOf))), trace, alertDots(marks)],
    lines: [marks],
    along: "x",
    x: timeAxis(dates),
    y: { zeroline: false, ...y },
    layout: { shapes: timeLines(choice) },
    isStart: (each) => each.x === choice.day.date,
    ...rest,
  });
}

/** One closed outline for each run of days, so that a gap stays empty. */
function shaded(lows, highs) {
  const runs = [[]];
  lows.forEach((low, i) => (low === null ? runs.push([]) : runs.at(-1).push(i)));
  const outline = (run) => [...run.map((i) => [calendar[i], lows[i]]), ...run.map((i) => [calendar[i], highs[i]]).reverse(), [null, null]];
  const points = runs.filter((run) => run.length).flatMap(outline);
  const look = { fill: "toself", fillcolor: colour("down"), opacity: 0.16, line: { width: 0 } };
  return { type: "scatter", mode: "lines", x: points.map(([x]) => x), y: points.map(([, y]) => y), ...look };
}

function alertDots(marks) {
  const alerted = marks.filter((mark) => mark.isAlert);
  const marker = { symbol: "triangle-up", size: 9, color: colour("up"), line: { color: colour("card"), width: 1 } };
  return dots(alerted.map((mark) => mark.x), alerted.map((mark) => mark.y), null, marker);
}

function scoreTrend(id, choice, lines, more) {
  const about = `The line is the mean, and the bands hold 50% and 90% of a day's rows.${lines.some((line) => line.cause) ? " ▲ is an alert." : ""}`;
  const measures = { mean: "mean", p05: "5th percentile", p95: "95th percentile" };
  return overTime(id, choice, { about, lines, measures, bands: [["p05", "p95"], ["p25", "p75"]], ...more });
}

const shareTrend = (id, choice, title, lines, name, dates) =>
  overTime(id, choice, { title, lines, dates, measures: { [name]: "share" }, format: percent, y: { tickformat: "~%", rangemode: "tozero" }, height: 170 });

// The tab of drift: every day against its baseline, and every alert.

function driftTab(choice) {
  const weight = (cells) => sum(cells.map((cell) => cell.mean_abs));
  const alerted = (cells) => cells.filter((cell) => cell.cause).length;
  const groups = descending(descending(grouped(choice.whole, (cell) => cell.feature).values(), weight), alerted);
  const most = Math.max(groups.filter(alerted).length, 12);
  return [
    section("drift", `${count(alertsByDay.size)} of ${plural(days.length, "day")} alerted`, [
      cut("map", groups, most, "features: all that alerted, then the largest", (shown) => driftMap(shown, choice)),
      allRowsNote(choice),
      choice.day.note && note(`On ${choice.day.name}, ${choice.day.note}.`),
    ]),
    section("all-scores", "The score, day by day", [scoreTrend("all-scores", choice, choice.scores.filter((line) => line.name === choice.segment))]),
    alertsByDay.size && alertsSection(choice),
  ];
}

/** A day's alerts with one cause are one line. `facts.alerts` has the gravest first. */
function alertsSection({ pick }) {
  const all = [...grouped(facts.alerts, (alert) => `${alert.day} ${alert.heading}`).values()];
  const orders = { newest: descending(all, ([first]) => first.day), oldest: descending(all, ([first]) => -first.day), gravest: all };
  const order = pick("order", Object.keys(orders), "newest");
  const line = (alerts) => {
    const [{ day, heading, movement }] = alerts;
    return [link({ day: days[day].name, tab: "overview", feature: "" }, days[day].name), el("span", {}, causeLine([heading, alerts])), signed(movement, 2)];
  };
  const lines = (shown) => table(["Day", "Alert", "Score moved by"], shown.map(line));
  return section("alerts", "Alerts", [
    el("div", { class: "pickers" }, chooser("order", "Order", Object.keys(orders).map((key) => [key, `the ${key} first`]), order)),
    cut("alerts", orders[order], 8, "lines", lines),
  ]);
}

function driftMap(groups, choice) {
  const mark = (cell, y) => {
    const x = days[cell.day].date;
    const cells = [x, cell.feature, number(cell.psi), signed(cell.mean_shift), cell.cause];
    return { x, y, cells, psi: cell.psi, isAlert: Boolean(cell.cause), open: goTo(choiceOf(cell)) };
  };
  const lines = groups.map((cells, y) => cells.filter((cell) => cell.psi != null || cell.cause).map((cell) => mark(cell, y)));
  const shades = (marks) => {
    const onDate = new Map(marks.map(({ x, psi }) => [x, Math.log10(Math.max(psi, 0.1))]));
    return calendar.map((date) => onDate.get(date) ?? null);
  };
  const colorbar = { tickvals: [-1, 0, 1], ticktext: ["0.1", "1", "10"], thickness: 8, outlinewidth: 0, xpad: 2 };
  const colorscale = [[0, colour("card")], [1, colour("down")]];
  return figure("drift", {
    about:
      "The stronger the blue, the more a feature's effect on the score differed from the days before. The measure is the " +
      "population stability index, or PSI, which is 0 for no difference. ▲ is an alert.",
    head: ["day", "feature", "PSI", "mean against the baseline's", "alert"],
    traces: [{ type: "heatmap", x: calendar, z: lines.map(shades), zmin: -1, zmax: 1.5, ygap: 1, colorscale, colorbar }, alertDots(lines.flat())],
    lines,
    x: timeAxis(),
    y: namesAxis(groups.map((cells) => cells[0].feature)),
    height: heightOf(Math.max(groups.length, 4), 20),
    layout: { shapes: timeLines(choice) },
    isStart: (each) => each.x === choice.day.date,
  });
}

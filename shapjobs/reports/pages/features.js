// The tab of the features: which matter most, and one of them in detail.

const ATTRIBUTION = "An attribution is how far a feature pushed one row's score up or down.";

function featuresTab(choice) {
  return [sizesSection(choice), featureSection(choice), pairsSection(choice)];
}

function sizesSection(choice) {
  const cells = choice.ofDay(choice.cells);
  const title = titled("Importance", choice);
  if (!cells.length) return section("sizes", title, [p(absence(choice.day, choice.segment))]);
  const swarm = (shown) => !isNarrow() && !isPrinting() && beeswarm(shown.map((cell) => cell.feature), choice);
  const charts = (shown) => pair(importance("importance", shown), swarm(shown));
  return section("sizes", title, [note(ATTRIBUTION), cut("sizes", cells, 14, "features, the largest", charts)]);
}

function importance(id, cells) {
  const marks = cells.map((cell) => ({
    cells: [cell.feature, number(cell.mean_abs), number(cell.baseline_mean_abs), signed(cell.mean), count(cell.rows)],
    open: goTo({ tab: "features", feature: cell.feature, at: "feature" }),
  }));
  const baseline = cells.map((cell) => cell.baseline_mean_abs);
  const tick = { symbol: "line-ns-open", size: 16, color: colour("ink"), line: { width: 2 } };
  return figure(id, {
    title: "How far each feature moves a score, on average",
    about: [`${plural(cells[0].rows, "row")}.`, baseline.some((size) => size != null) && " The tick is what is usual."],
    head: ["feature", "mean absolute", "usually", "mean", "rows"],
    traces: [bars(cells.map((cell) => cell.mean_abs), marks), dots(baseline, [...cells.keys()], null, tick)],
    x: { title: "mean effect on the score, whether up or down" },
    y: namesAxis(cells.map((cell) => cell.feature)),
    height: heightOf(cells.length),
  });
}

function featureSection(choice) {
  const lines = choice.cells.filter((cell) => cell.feature === choice.feature);
  const isOwn = (alert) => alert.feature === choice.feature && alert.output === choice.output && alert.model_version === choice.version;
  const alert = alertsByDay.get(choice.day.place)?.find(isOwn);
  const happened = alert && `Alert on ${choice.day.date}: ${alert.cause}${alert.change ? `; ${alert.change}` : ""}.`;
  return section("feature", `Feature ${choice.feature}${choice.segment ? `: ${choice.segment}` : ""}`, [
    featureChooser(choice),
    alert && p(el("mark", {}, happened), " ", alert.usual_range),
    choice.segment && note("Its alerts and the range of its input are kept only for all rows together."),
    pair(el("div", {}, dependence(choice)), days.length > 1 && lines.length && featureTrends(lines, choice)),
  ]);
}

function featureTrends(lines, choice) {
  const input = { input_mean: "mean", input_min: "least", input_max: "greatest" };
  return [
    overTime("trend", choice, {
      title: "How far it moves a score, day by day",
      about: days.some((day) => day.new_game) && "A dotted upright marks a new model or fill: its sides do not compare.",
      lines,
      measures: { mean_abs: "mean absolute", mean: "mean" },
      y: { rangemode: "tozero" },
    }),
    lines.some((line) => line.input_min != null) &&
      overTime("input", choice, { title: "Its input", about: "The line is each day's mean, and the band its range.", lines, measures: input, bands: [["input_min", "input_max"]] }),
    lines.some((line) => line.null_rate) && shareTrend("gaps", choice, "Its share of nulls", lines, "null_rate"),
  ];
}

function dependence(choice) {
  const all = sampledRows(choice);
  const rows = all.filter((row) => row.known);
  if (!all.length) return whyNoRows(choice);
  if (!rows.length) return note("There are no inputs to show: they have changed or gone, or have no unique keys.");
  const inputs = rows.map((row) => row.share(choice.feature).input);
  if (isQuantity(choice.feature, choice, inputs)) return byQuantity(rows, choice);
  const levels = grouped(rows, (row) => inputText(row.share(choice.feature).input));
  const commonest = descending(levels, ([, own]) => own.length);
  return cut("levels", commonest, 12, "values have a line of their own", (shown) => {
    const rest = commonest.slice(shown.length).flatMap(([, own]) => own);
    const mean = ([, own]) => sum(own.map((row) => row.share(choice.feature).value)) / own.length;
    return byLevel([...descending(shown, mean), ...(rest.length ? [["(all others)", rest]] : [])], choice);
  });
}

function byQuantity(all, choice) {
  const share = (row) => row.share(choice.feature);
  const rows = descending(all.filter((row) => share(row).input !== null), (row) => -share(row).input);
  const gaps = all.filter((row) => share(row).input === null);
  if (!rows.length) return byLevel([["missing", gaps]], choice);
  const [inputs, values] = ["input", "value"].map((name) => rows.map((row) => share(row)[name]));
  const chart = figure("dependence", {
    title: titled("Its input against its attribution", choice),
    about: `A sample of ${plural(rows.length, "row")}. Dots above one another differ in other features.`,
    head: ROW_HEAD,
    traces: [dots(inputs, values, rows.map((row) => rowMark(row, choice.feature)), { opacity: 0.6 })],
    x: { title: "input" },
    y: { title: "attribution" },
  });
  return [chart, gaps.length && byLevel([["missing", gaps]], choice, "missing", "Where its input is missing")];
}

function byLevel(levels, choice, id = "dependence", title = "Its input against its attribution") {
  const value = (row) => row.share(choice.feature).value;
  const traces = levels.map(([, own], line) => {
    const rows = descending(own, (row) => -value(row));
    const marks = rows.map((row) => rowMark(row, choice.feature));
    return dots(rows.map(value), rows.map((row) => line + 0.6 * jitter(row)), marks, { opacity: 0.6 });
  });
  return figure(id, {
    title: titled(title, choice),
    about: `A sample of ${plural(sum(levels.map(([, rows]) => rows.length)), "row")}.`,
    head: ROW_HEAD,
    traces,
    x: { title: "attribution" },
    y: namesAxis(levels.map(([name]) => name)),
    height: heightOf(levels.length),
  });
}

function pairsSection(choice) {
  const { sample, meaning, output } = choice;
  const sizes = sample?.pairs?.sizes[meaning.outputs.indexOf(output)];
  if (!sizes?.length) return null;
  const { top, most } = sample.pairs;
  const chart = (shown) =>
    figure("pairs", {
      title: "What two features do together, beyond what each does alone",
      about: `Of a sample of all rows.${top === "all" ? "" : ` A pair counts as 0 outside a row's top ${top}.`}`,
      head: ["pair", "mean absolute"],
      traces: [bars(shown.map(([, size]) => size), shown.map(([name, size]) => ({ cells: [name, number(size)] })))],
      x: { title: "mean effect on the score, whether up or down" },
      y: namesAxis(shown.map(([name]) => name)),
      height: heightOf(shown.length),
    });
  return section("pairs", "Strongest pairs", [
    cut("pairs", sizes, 10, "pairs", chart),
    allRowsNote(choice),
    sizes.length === most && note("Any weaker pairs are in the interactions table."),
  ]);
}

// Two periods or two segments, side by side.

const months = distinct(days.map((day) => day.date?.slice(0, 7))).filter(Boolean);

function sidesSection(choice) {
  const { segments } = choice.options;
  if (days.length < 2 && segments.length < 2) return null;
  const periods = distinct([choice.day.name, ...[...months].reverse(), ...days.map((day) => day.name).reverse()]);
  const before = days[choice.day.place - 1]?.name;
  const usual = months.length > 1 ? months.slice(-2) : [before ?? choice.day.name, choice.day.name];
  const usualSegments = usual[0] === usual[1] ? segments : [];
  const [a, b] = ["a", "b"].map((key, i) => {
    const period = periods.includes(asked().get(key)) ? asked().get(key) : usual[i];
    const own = asked().get(`${key}-segment`);
    return sideOf(choice, period, ["", ...segments].includes(own) ? own : (usualSegments[i] ?? ""));
  });
  const named = (values) => values.map((value) => [value, value]);
  const pickers = (key, label, side) => [
    choice.day.date && chooser(key, label, named(periods), side.period),
    segments.length && chooser(`${key}-segment`, "segment", [["", "all rows"], ...named(segments)], side.segment),
  ];
  return section("sides", "Side by side", [
    [el("div", { class: "pickers" }, pickers("a", "From", a)), el("div", { class: "pickers" }, pickers("b", "To", b))],
    a.rows && b.rows ? [sidesTable([a, b]), sidesCompared(a, b, choice)] : p("One of these has no rows on this page."),
  ]);
}

function sideOf(choice, period, segment) {
  const within = (cell) => days[cell.day].name.startsWith(period);
  const cells = (segment ? choice.parts.filter((cell) => cell.name === segment) : choice.whole).filter(within);
  const lines = choice.scores.filter((line) => line.name === segment && within(line));
  const features = new Map([...grouped(cells, (cell) => cell.feature)].map(([name, own]) => [name, pooled(own)]));
  const label = [choice.day.date && period, segment].filter(Boolean).join(", ") || "all rows";
  return { ...pooled(lines), period, segment, label, features, days: distinct(lines.map((line) => line.day)) };
}

/** `variance` is that of the mean. */
function pooled(lines) {
  const rows = sum(lines.map((line) => line.rows));
  const average = (amount) => sum(lines.map((line) => line.rows * amount(line))) / rows;
  const mean = average((line) => line.mean);
  const variance = average((line) => line.std ** 2 + (line.mean - mean) ** 2) / Math.max(rows - 1, 1);
  return { rows, mean, variance, size: average((line) => line.mean_abs) };
}

function sidesCompared(a, b, choice) {
  const both = [...a.days, ...b.days];
  if (days.slice(smallest(both) + 1, largest(both) + 1).some((day) => day.new_game)) {
    return p(`The model or the fill changed between them. shapjobs diff ${facts.job_file} tells that from the rows.`);
  }
  const columns = [a, b].map((side) => side.segment.split(" = ")[0]);
  const apart = !a.days.some((day) => b.days.includes(day)) || (a.segment !== b.segment && columns[0] === columns[1]);
  const part = ([feature, first]) => {
    const second = b.features.get(feature);
    return { feature, value: second.mean - first.mean, error: apart && Math.sqrt(first.variance + second.variance) };
  };
  const parts = descending([...a.features].map(part), (each) => Math.abs(each.value));
  const steps = differenceSteps("sides", { a, b, unit: choice.meaning.unit, parts });
  const sizes = (shown) => sizesBeside(a, b, shown.map((each) => each.feature), choice.meaning.unit);
  return [
    !apart && note("These share rows, so their difference has no interval."),
    pair(steps, cut("beside", parts, 10, "features", sizes)),
  ];
}

function sizesBeside(a, b, features, unit) {
  const traces = [[a, "faint"], [b, "down"]].map(([side, shade]) => {
    const own = features.map((feature) => side.features.get(feature));
    const marks = own.map((each, i) => ({ cells: [features[i], side.label, number(each.size), signed(each.mean)] }));
    return bars(own.map((each) => each.size), marks, { name: plain(side.label), marker: { color: colour(shade) } });
  });
  return figure("beside", {
    title: "How far each feature moves a score, in each",
    head: ["feature", "group", "mean absolute", "mean"],
    traces,
    x: { title: `mean absolute attribution, ${unit}` },
    y: namesAxis(features),
    height: heightOf(features.length + 2) + 30,
    layout: { showlegend: true },
  });
}

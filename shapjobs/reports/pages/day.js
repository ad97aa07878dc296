// The sections about one day's tables.

function changesSection(choice) {
  const { day, meaning } = choice;
  const [cells, own] = [choice.ofDay(choice.whole), alertsByDay.get(day.place) ?? []];
  const movers = descending(cells.filter((cell) => cell.mean_shift), (cell) => Math.abs(cell.mean_shift));
  const compared = cells.some((cell) => cell.psi != null);
  const empty = cells.filter((cell) => cell.null_rate === 1);
  const toFeature = (cell) => link({ ...choiceOf(cell), at: "feature" }, cell.feature);
  const alert = (cell) => [el("mark", {}, toFeature(cell)), `${whose(cell)}: ${cell.cause}. ${evidence(cell)}`];
  const moved = (cell) => `${cell.mean_shift > 0 ? "raised" : "lowered"} it by ${number(Math.abs(cell.mean_shift), 2)}`;
  const listed = (line) => (shown) => list(shown.map(line));
  const parts = [
    p(el("b", {}, verdict(day, own, compared)), baselineInWords(day)),
    own.length && cut("alerts-today", own, 8, "alerts, the gravest", listed(alert)),
    movers.length && p(`What moved the mean score from the baseline's, in ${meaning.unit}:`),
    movers.length && cut("movers", movers, 3, "features", listed((cell) => [toFeature(cell), ` ${moved(cell)}.`])),
    empty.length && p("Missing in every row: ", empty.map((cell, i) => [i && ", ", toFeature(cell)]), "."),
    allRowsNote(choice),
    day.note && note(`Note: ${day.note}.`),
  ];
  const kind = alertedDays.has(day.place) ? "alert" : compared ? "quiet" : "";
  return section("changes", day.date ? `What changed on ${day.date}` : "What changed", parts, kind);
}

function verdict(day, own, compared) {
  if (own.length) return `${plural(distinct(own.map((cell) => cell.feature)).length, "feature")} alerted.`;
  if (alertedDays.has(day.place)) return "The score alerted, and no single feature did.";
  if (!day.counts.explained) return "Nothing to compare: no row was explained.";
  return compared ? "No alert." : "No alert, and no attributions to compare with.";
}

function baselineInWords({ baseline }) {
  return baseline && ` The baseline is ${plural(baseline[2], "day")}, ${baseline[0]} to ${baseline[1]}.`;
}

function whose(cell) {
  const { meanings } = days[cell.day];
  const several = facts.meanings[meanings[cell.model_version]].outputs.length > 1;
  return (several ? `, output ${cell.output}` : "") + (cell.model_version ? `, version ${cell.model_version}` : "");
}

function evidence(cell) {
  const [low, high] = [cell.input_min, cell.input_max].map((value) => number(value, 4));
  return [
    cell.null_rate > 0.5 && cell.null_rate < 1 && `${percent(cell.null_rate)} of its inputs are missing.`,
    cell.input_min != null && (low === high ? `Its input is ${low}.` : `Its inputs run from ${low} to ${high}.`),
    cell.input_min != null && baselineInputs(cell),
    cell.psi != null && `Its mean attribution moved by ${signed(cell.mean_shift, 2)}, and its size went from`,
    cell.psi != null && `${number(cell.baseline_mean_abs, 2)} to ${number(cell.mean_abs, 2)}; PSI ${number(cell.psi, 2)}.`,
  ].filter(Boolean).join(" ");
}

/** Of those of its baseline's days that this page has, without any on which it alerted too. */
function baselineInputs(cell) {
  const [first, last] = days[cell.day].baseline ?? [];
  const isAlike = (other) => other.feature === cell.feature && other.output === cell.output && other.input_min != null;
  const isBefore = ({ day }) => day !== cell.day && days[day].date >= first && days[day].date <= last;
  const others = overall.filter((other) => isAlike(other) && isBefore(other) && !other.cause);
  const span = (low, high) => [smallest(others.map((o) => o[low])), largest(others.map((o) => o[high]))];
  const [range, means] = [span("input_min", "input_max"), span("input_mean", "input_mean")].map((ends) =>
    ends.map((value) => number(value, 4)).join(" to "),
  );
  return others.length && `Their mean is ${number(cell.input_mean, 4)}. In the baseline they ran from ${range}, with daily means from ${means}.`;
}

function meaningSection({ meaning, day }) {
  const sentences = [...meaning.sentences, ...(day.date ? [meaning.rules] : [])];
  return section("meaning", "What the values mean", [...sentences.map((text) => p(text)), note(meaning.ids)]);
}

function sizesSection(choice) {
  const cells = choice.ofDay(choice.cells);
  const title = titled("Importance", choice);
  if (!cells.length) return section("sizes", title, [p(absence(choice.day, choice.segment))]);
  const charts = (shown) => pair(importance(shown, choice), beeswarm(shown.map((cell) => cell.feature), choice));
  return section("sizes", title, [cut("sizes", cells, 14, "features, the largest", charts)]);
}

function absence(day, ofSegments) {
  const kept = !ofSegments || day.place >= facts.segments_from;
  return kept ? "There are no such rows." : `This page has segments from ${days[facts.segments_from].name} on.`;
}

function importance(cells, { meaning }) {
  const marks = cells.map((cell) => ({
    cells: [cell.feature, number(cell.mean_abs), number(cell.baseline_mean_abs), signed(cell.mean), count(cell.rows)],
    open: goTo({ feature: cell.feature, at: "feature" }),
  }));
  const baseline = cells.map((cell) => cell.baseline_mean_abs);
  const tick = { symbol: "line-ns-open", size: 16, color: colour("ink"), line: { width: 2 } };
  return figure("importance", {
    title: "How far each feature moves a score, on average",
    about: [`${plural(cells[0].rows, "row")}.`, baseline.some((size) => size != null) && " The tick is the baseline."],
    head: ["feature", "mean absolute", "in the baseline", "mean", "rows"],
    traces: [bars(cells.map((cell) => cell.mean_abs), marks), dots(baseline, [...cells.keys()], null, tick)],
    x: { title: `mean absolute attribution, ${meaning.unit}` },
    y: namesAxis(cells.map((cell) => cell.feature)),
    height: heightOf(cells.length),
  });
}

function segmentsSection(choice) {
  const cells = choice.ofDay(choice.parts);
  if (!choice.options.segments.length) return null;
  const groups = descending(grouped(cells, (cell) => cell.name).values(), (group) => group[0].rows);
  const chart = (shown) => segmentBars(shown, choice);
  const held = sum(groups.map((group) => group[0].rows)) / distinct(cells.map((cell) => cell.segment_column)).length;
  return section("segments", `Segments${choice.day.date ? `: ${choice.day.date}` : ""}`, [
    groups.length ? cut("segments", groups, 15, "segments, the largest", chart) : p(absence(choice.day, true)),
    held < choice.ofDay(choice.whole)[0]?.rows && note("The smallest segments are only in the summary table."),
    groups.length && cut("drivers", groups, 6, "segments, the largest", (shown) => segmentDrivers(shown, choice)),
  ]);
}

function segmentBars(groups, { feature, meaning }) {
  const cells = groups.flatMap((group) => group.filter((cell) => cell.feature === feature));
  const marks = cells.map((cell) => ({
    cells: [cell.name, signed(cell.mean), number(cell.mean_abs), count(cell.rows)],
    open: goTo({ segment: cell.name, at: "sizes" }),
  }));
  const marker = { color: cells.map((cell) => colour(cell.mean > 0 ? "up" : "down")) };
  return figure("segments", {
    title: `What ${feature} does to each segment's scores`,
    about: "To the right it raises them, and to the left it lowers them.",
    head: ["segment", "mean", "mean absolute", "rows"],
    traces: [bars(cells.map((cell) => cell.mean), marks, { marker })],
    x: { title: `mean attribution, ${meaning.unit}` },
    y: namesAxis(cells.map((cell) => cell.name)),
    height: heightOf(cells.length),
  });
}

function segmentDrivers(groups, choice) {
  const score = (name) => choice.scores.find((line) => line.day === choice.day.place && line.name === name)?.mean;
  const most = (group, sign) => {
    const strongest = descending(group.filter((cell) => sign * cell.mean > 0), (cell) => sign * cell.mean).slice(0, 2);
    return strongest.map((cell) => `${cell.feature} ${signed(cell.mean, 2)}`).join(", ");
  };
  const line = (group) => {
    const [{ name, rows }] = group;
    return [link({ segment: name, at: "sizes" }, name), count(rows), number(score(name), 4), most(group, 1), most(group, -1)];
  };
  return table(["Segment", "Rows", "Mean score", "Raised most by", "Lowered most by"], groups.map(line));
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
      x: { title: `mean absolute interaction, ${meaning.unit}` },
      y: namesAxis(shown.map(([name]) => name)),
      height: heightOf(shown.length),
    });
  return section("pairs", "Strongest pairs", [
    cut("pairs", sizes, 10, "pairs", chart),
    allRowsNote(choice),
    sizes.length === most && note("Any weaker pairs are in the interactions table."),
  ]);
}

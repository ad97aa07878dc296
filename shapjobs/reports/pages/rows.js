// Charts of single rows, from the sample that the page holds of the chosen day.

const SWARM_ROWS = 400;
const inputText = (input) => (input === null ? "missing" : typeof input === "number" ? number(input, 15) : input);

/** In the chosen segment, by prediction. */
function sampledRows({ sample, segment, meaning, output }) {
  if (!sample) return [];
  const { values, errors, prediction, base_value } = sample.outputs[meaning.outputs.indexOf(output)];
  const inSegment = (i) => sample.segments.some(([column, held]) => segmentName(column, held[i]) === segment);
  const row = (i) => ({
    place: i,
    key: sample.keys[i],
    known: sample.has_inputs[i],
    prediction: prediction[i],
    base: base_value[i],
    share(feature) {
      const at = meaning.features.indexOf(feature);
      return { feature, input: sample.inputs[at][i], value: values[at][i], error: errors[at][i] };
    },
  });
  const chosen = [...sample.keys.keys()].filter((i) => !segment || (sample.has_inputs[i] && inSegment(i)));
  return descending(chosen.map(row), (each) => each.prediction);
}

function whyNoRows({ day, sample }) {
  if (day.expired) return note("This day's single rows have expired.");
  if (sample || !day.counts.explained) return note("The sample has no such rows.");
  const others = distinct(facts.samples.map((each) => days[each.day].name));
  const links = others.map((name, i) => [i && ", ", link({ day: name }, name)]);
  return note(`For this day's single rows, run report --date ${day.name}.`, others.length && " Here are: ", links);
}

function rowMark(row, feature) {
  const { input, value, error } = row.share(feature);
  const cells = [row.key, feature, row.known && inputText(input), withError(value, error)];
  return { cells, open: goTo({ row: row.key, at: "row" }) };
}

const ROW_HEAD = ["row", "feature", "input", "attribution"];
const withError = (value, error) => signed(value) + (error ? ` ± ${number(1.96 * error, 2)}` : "");
const jitter = (row) => ((row.place * 0.618034) % 1) - 0.5;

function isQuantity(feature, choice, inputs) {
  const ranged = choice.whole.some((cell) => cell.feature === feature && cell.input_min != null);
  return ranged && inputs.every((input) => typeof input !== "string");
}

function beeswarm(features, choice) {
  const all = sampledRows(choice);
  if (!all.length) return whyNoRows(choice);
  const rows = all.filter((_, i) => i % Math.ceil(all.length / SWARM_ROWS) === 0);
  const shades = { colorscale: [[0, colour("down")], [1, colour("up")]], cmin: 0, cmax: 1 };
  const traces = features.map((feature, line) => {
    const ordered = descending(rows, (row) => -row.share(feature).value);
    const [values, inputs] = ["value", "input"].map((name) => ordered.map((row) => row.share(feature)[name]));
    const ranked = descending(distinct(inputs.filter((input) => input !== null)), (input) => -input);
    const shaded = ranked.length > 1 && isQuantity(feature, choice, inputs);
    const shade = (input) => (shaded && input !== null ? ranked.indexOf(input) / (ranked.length - 1) : colour("faint"));
    const y = crowding(values).map((crowd, i) => line + 0.8 * crowd * jitter(ordered[i]));
    const marks = ordered.map((row) => rowMark(row, feature));
    return dots(values, y, marks, { size: 4, color: inputs.map(shade), ...shades });
  });
  return figure("swarm", {
    title: "Row by row",
    about: `A sample of ${plural(rows.length, "row")}. Red is a high input, blue low, grey a category or gap.`,
    head: ROW_HEAD,
    traces,
    x: { title: `attribution, ${choice.meaning.unit}` },
    y: namesAxis(features),
    height: heightOf(features.length),
  });
}

/** How many values lie near each of these sorted ones, as a share of the most. */
function crowding(values) {
  const bin = (value) => Math.floor((40 * (value - values[0])) / (values.at(-1) - values[0] || 1));
  const bins = grouped(values, bin);
  const most = largest([...bins.values()].map((each) => each.length));
  return values.map((value) => bins.get(bin(value)).length / most);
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
    about: `A sample of ${plural(rows.length, "row")}. A vertical spread comes from interactions.`,
    head: ROW_HEAD,
    traces: [dots(inputs, values, rows.map((row) => rowMark(row, choice.feature)), { opacity: 0.6 })],
    x: { title: "input" },
    y: { title: choice.meaning.unit },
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
    x: { title: `attribution, ${choice.meaning.unit}` },
    y: namesAxis(levels.map(([name]) => name)),
    height: heightOf(levels.length),
  });
}

function rowSection(choice) {
  const rows = sampledRows(choice);
  if (!rows.length) return null;
  const row = rows.find((each) => each.key === asked().get("row")) ?? rows[0];
  const shares = descending(choice.meaning.features.map(row.share), (share) => Math.abs(share.value));
  const options = rows.map((each) => [each.key, `${each.key}: ${number(each.prediction, 4)}`]);
  const chart = (shown) => waterfall(row, shown, shares.slice(shown.length), choice);
  const steps = cut("steps", shares, 10, "features", chart);
  return section("row", titled("One row", choice), [
    [p(chooser("row", "Of the sample, the highest prediction first", options, row.key)), steps],
    note("shapjobs show gives any other row."),
  ]);
}

function waterfall(row, shown, rest, { meaning }) {
  const others = { feature: plural(rest.length, "other"), value: sum(rest.map((share) => share.value)) };
  const steps = rest.length ? [...shown, others] : shown;
  const held = (step) => row.known && step !== others && inputText(step.input);
  const values = steps.map((step) => step.value);
  const starts = values.map((_, i) => row.base + sum(values.slice(0, i)));
  const [low, high] = [smallest, largest].map((end) => end([...starts, row.prediction]));
  const marks = steps.map((step) => ({ cells: [step.feature, held(step), withError(step.value, step.error)] }));
  const trace = bars(values, marks, {
    base: starts,
    marker: { color: values.map((value) => colour(value > 0 ? "up" : "down")) },
    text: values.map((value) => signed(value, 3)),
    textposition: "outside",
    constraintext: "none",
    cliponaxis: false,
  });
  const room = (high - low || 1) * (isNarrow() ? 0.45 : 0.16);
  const brief = (step) => (typeof step.input === "number" ? number(step.input, 4) : held(step));
  return figure("waterfall", {
    title: `${row.key}: from the base value, ${number(row.base)}, to ${number(row.prediction)}`,
    about: steps.some((step) => step.error) && "± is a 95% interval.",
    head: ["feature", "input", "attribution"],
    traces: [trace],
    x: { title: meaning.unit, range: [low - room, high + room], zeroline: false },
    y: namesAxis(steps.map((step) => (held(step) && !isNarrow() ? `${step.feature} = ${brief(step)}` : step.feature))),
    height: heightOf(steps.length),
  });
}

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
  const chosen = [...sample.keys.keys()].filter((i) => prediction[i] !== null && (!segment || inSegment(i)));
  return descending(chosen.map(row), (each) => each.prediction);
}

function whyNoRows({ day, sample }) {
  if (day.expired) return note("This day's single rows have expired.");
  if (sample || !day.counts.explained) return note("The sample has no such rows.");
  const others = distinct(facts.samples.map((each) => days[each.day].name));
  const links = others.map((name, i) => [i && ", ", link({ day: name }, name)]);
  const command = el("code", {}, `shapjobs report ${facts.job_file} --date ${day.name}`);
  return note("To see this day's single rows, run ", command, ".", others.length && [" This page has rows of ", links, "."]);
}

function rowMark(row, feature) {
  const { input, value, error } = row.share(feature);
  const cells = [row.key, feature, row.known && inputText(input), interval(value, error, 6)];
  return { cells, open: goTo({ row: row.key, at: "row" }) };
}

const ROW_HEAD = ["row", "feature", "input", "attribution"];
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
    about: `A sample of ${plural(rows.length, "row")}. Red is a high input, blue low, grey a category or a missing value.`,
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
  if (!rows.length) return choice.day.counts.explained && section("row", titled("One row", choice), [whyNoRows(choice)]);
  const wanted = asked().get("row");
  const found = rows.find((each) => each.key === wanted) ?? rows.find((each) => wanted && each.key.endsWith(` ${wanted}`));
  const row = found ?? rows[0];
  const shares = descending(choice.meaning.features.map(row.share), (share) => Math.abs(share.value));
  const chart = (shown) => rowSteps(row, shown, shares.slice(shown.length), choice);
  return section("row", titled("One row", choice), [
    [
      rowSearch(rows),
      wanted && !found && p(el("mark", {}, `This sample has no row ${wanted}, so this is its highest prediction.`)),
      cut("steps", shares, 10, "features", chart),
    ],
    note("For any other row, run ", el("code", {}, `shapjobs show ${facts.job_file} KEY`), "."),
  ]);
}

function rowSearch(rows) {
  const change = () => goTo({ row: input.value.trim() })();
  const input = el("input", { id: "choose-row", type: "search", list: "sampled-rows", placeholder: "a key", change });
  const options = rows.map((each) => el("option", { value: each.key }, number(each.prediction, 4)));
  return p(el("label", {}, "Find a row of the sample ", input), el("datalist", { id: "sampled-rows" }, options));
}

function rowSteps(row, shown, rest, { meaning }) {
  const others = { feature: plural(rest.length, "other"), value: sum(rest.map((share) => share.value)) };
  const held = (share) => row.known && share !== others && inputText(share.input);
  const brief = (share) => (typeof share.input === "number" ? number(share.input, 4) : held(share));
  const step = (share) => ({
    label: held(share) && !isNarrow() ? `${share.feature} = ${brief(share)}` : share.feature,
    value: share.value,
    cells: [share.feature, held(share), interval(share.value, share.error, 6)],
  });
  return waterfall("waterfall", {
    title: `${row.key}: from the base value, ${number(row.base)}, to ${number(row.prediction)}`,
    about: shown.some((share) => share.error) && "± is a 95% interval.",
    head: ["feature", "input", "attribution"],
    unit: meaning.unit,
    first: ["base value", row.base],
    last: ["prediction", row.prediction],
    steps: (rest.length ? [...shown, others] : shown).map(step),
  });
}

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
  return { cells, open: goTo({ tab: "rows", row: row.key }) };
}

const ROW_HEAD = ["row", "feature", "input", "effect on the score"];
const jitter = (row) => ((row.place * 0.618034) % 1) - 0.5;

function isQuantity(feature, choice, inputs) {
  const ranged = choice.whole.some((cell) => cell.feature === feature && cell.input_min != null);
  return ranged && inputs.every((input) => typeof input !== "string");
}

function beeswarm(features, choice, isFirst) {
  const all = sampledRows(choice);
  if (!all.length) return whyNoRows(choice);
  const rows = all.filter((_, i) => i % Math.ceil(all.length / SWARM_ROWS) === 0);
  const shades = { colorscale: [[0, colour("down")], [1, colour("up")]], cmin: 0, cmax: 1, line: { width: 0 } };
  const traces = features.map((feature, line) => {
    const ordered = descending(rows, (row) => -row.share(feature).value);
    const [values, inputs] = ["value", "input"].map((name) => ordered.map((row) => row.share(feature)[name]));
    const ranked = descending(distinct(inputs.filter((input) => input !== null)), (input) => -input);
    const isShaded = isQuantity(feature, choice, inputs);
    const rank = (input) => (ranked.length > 1 ? ranked.indexOf(input) / (ranked.length - 1) : 0.5);
    const y = crowding(values).map((crowd, i) => line + 0.8 * Math.sqrt(crowd) * jitter(ordered[i]));
    const color = inputs.map((input) => (isShaded && input !== null ? rank(input) : colour("faint")));
    return dots(values, y, ordered.map((row) => rowMark(row, feature)), { size: isNarrow() ? 3.5 : 4.5, color, ...shades });
  });
  return figure(isFirst ? "swarm" : "all-swarms", {
    title: isFirst ? undefined : "Row by row",
    about: `Each dot is one of ${plural(rows.length, "sampled row")}${choice.meaning.top_classes ? " with this class among their likeliest" : ""}. Its input is high in red, low in blue, and a category or null in grey.`,
    head: ROW_HEAD,
    traces,
    x: { title: "← lowers the score · raises it →" },
    y: namesAxis(features),
    height: isFirst ? heightOf(features.length, isNarrow() ? 21 : Math.min(330 / features.length, 48)) : heightOf(features.length),
  });
}

/** How many values lie near each of these sorted ones, as a share of the most. */
function crowding(values) {
  const bin = (value) => Math.floor((40 * (value - values[0])) / (values.at(-1) - values[0] || 1));
  const bins = grouped(values, bin);
  const most = largest([...bins.values()].map((each) => each.length));
  return values.map((value) => bins.get(bin(value)).length / most);
}

function rowsTab(choice) {
  const rows = sampledRows(choice);
  if (!rows.length) return section("row", titled("One row", choice), [whyNoRows(choice)]);
  const wanted = asked().get("row");
  const found = rows.find((each) => each.key === wanted) ?? rows.find((each) => wanted && each.key.endsWith(` ${wanted}`));
  const row = found ?? rows[0];
  const shares = descending(choice.meaning.features.map(row.share), (share) => Math.abs(share.value));
  const chart = (shown) => rowSteps(row, shown, shares.slice(shown.length));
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

function rowSteps(row, shown, rest) {
  const others = { feature: plural(rest.length, "other"), value: sum(rest.map((share) => share.value)) };
  const held = (share) => row.known && share !== others && inputText(share.input);
  const brief = (share) => (typeof share.input === "number" ? number(share.input, 4) : held(share));
  const step = (share) => ({
    label: held(share) && !isNarrow() ? `${share.feature} = ${brief(share)}` : share.feature,
    value: share.value,
    cells: [share.feature, held(share), interval(share.value, share.error, 6)],
  });
  return waterfall("waterfall", {
    title: `${row.key}: from the base value, ${number(row.base, 4)}, to ${number(row.prediction, 4)}`,
    about: ["The base value is the score before anything is known of the row.", shown.some((share) => share.error) && " ± is a 95% interval."],
    head: ["feature", "input", "attribution"],
    unit: "score",
    first: ["base value", row.base],
    last: ["prediction", row.prediction],
    steps: (rest.length ? [...shown, others] : shown).map(step),
  });
}

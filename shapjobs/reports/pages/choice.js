// What the reader has chosen, and the facts that go with it. It lives in the address, so Back and links work.

function records(columns) {
  const names = Object.keys(columns);
  return columns.day.map((_, i) => {
    const record = Object.fromEntries(names.map((name) => [name, columns[name][i]]));
    return { ...record, model_version: record.model_version ?? "" };
  });
}

const days = facts.days.map((day, place) => ({ ...day, place, name: day.date ?? "all rows" }));
const cellKey = (cell) => JSON.stringify([cell.day, cell.model_version, cell.output, cell.feature]);
const drifts = new Map(records(facts.drift).map((cell) => [cellKey(cell), cell]));
const overall = records(facts.summary).map((cell) => ({ ...drifts.get(cellKey(cell)), ...cell }));
const segmentName = (column, value) => `${column} = ${value ?? "(null)"}`;
const segmented = records(facts.segments).map((cell) => ({
  ...cell,
  name: segmentName(cell.segment_column, cell.segment),
}));
const scores = records(facts.scores).map((line) => ({
  ...line,
  name: line.segment_column === null ? "" : segmentName(line.segment_column, line.segment),
}));
const scoreAlerts = scores.filter((line) => line.cause).map((line) => ({ ...line, feature: "the score" }));

/** Broken inputs first, then by how far the feature's part in the score moved. */
const isBroken = (cell) => cell.cause.startsWith("the input");
const movement = (cell) => Math.max(Math.abs(cell.mean_shift), Math.abs(cell.mean_abs - cell.baseline_mean_abs));
const alerts = descending(descending(overall.filter((cell) => cell.cause), movement), isBroken);
const alertsByDay = grouped(alerts, (cell) => cell.day);
const alertedDays = new Set([...alerts, ...scoreAlerts].map((cell) => cell.day));

const asked = () => new URLSearchParams(location.hash.slice(1));

function currentChoice() {
  const lacking = [];
  const pick = (key, options, usual) => {
    if (options.includes(asked().get(key))) return asked().get(key);
    if (asked().get(key)) lacking.push(`This page has no ${key} ${asked().get(key)} here, so it shows ${usual || "all rows"}.`);
    return usual;
  };
  const dayName = pick("day", days.map((each) => each.name), days.at(-1).name);
  const day = days.find((each) => each.name === dayName);
  const versions = Object.keys(day.meanings);
  const version = pick("version", versions, versions[0]);
  const meaning = facts.meanings[day.meanings[version]];
  const output = pick("output", meaning.outputs, meaning.outputs.find((o) => o === facts.output) ?? meaning.outputs[0]);
  // A day without this version shows its own, so that a trend runs through a release.
  const versionOn = (each) => (Object.hasOwn(each.meanings, version) ? version : Object.keys(each.meanings)[0]);
  const shownVersions = days.map(versionOn);
  const isShown = (cell) => cell.output === output && cell.model_version === shownVersions[cell.day];
  const [whole, parts] = [overall.filter(isShown), segmented.filter(isShown)];
  const segments = distinct(parts.map((cell) => cell.name)).sort();
  const segment = pick("segment", segments, "");
  const cells = segment ? parts.filter((cell) => cell.name === segment) : whole;
  const ofDay = (some) => descending(some.filter((cell) => cell.day === day.place), (cell) => cell.mean_abs);
  const features = distinct([...ofDay(whole).map((cell) => cell.feature), ...meaning.features]);
  const feature = pick("feature", features, alertsByDay.get(day.place)?.[0].feature ?? features[0]);
  const sample = facts.samples.find((each) => each.day === day.place && each.model_version === version);
  const options = { versions, segments, features, outputs: meaning.outputs };
  const chosen = { day, version, output, segment, feature, lacking };
  return { ...chosen, meaning, sample, options, whole, parts, cells, ofDay, scores: scores.filter(isShown) };
}

/** `at` names the section to go to. */
function address(changes) {
  const query = asked();
  query.delete("at");
  Object.entries(changes).forEach(([key, value]) => query.set(key, value));
  return `#${query}`;
}

/** The browser says nothing when the address is already that one, but the reader still expects to be taken there. */
function visit(hash) {
  if (hash === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = hash;
}

const goTo = (changes) => () => visit(address(changes));

function link(changes, text) {
  const href = address(changes);
  return el("a", { href, click: () => href === location.hash && visit(href) }, text);
}

function choiceOf(cell) {
  const { output, feature, model_version: version } = cell;
  return { day: days[cell.day].name, output, feature, version, segment: "" };
}

/** `options` are pairs of a value and its text. */
function chooser(key, label, options, chosen) {
  const change = () => goTo({ [key]: options[select.selectedIndex][0] })();
  const select = el("select", { id: `choose-${key}`, change }, options.map(([, text]) => el("option", {}, text)));
  select.selectedIndex = options.findIndex(([value]) => value === chosen);
  return el("label", {}, `${label} `, select);
}

function choosers(choice) {
  const named = (values) => values.map((value) => [value, value]);
  const dates = days.map((day) => [day.name, day.name + (alertedDays.has(day.place) ? " ▲ alert" : "")]);
  const { features, segments, outputs, versions } = choice.options;
  return [
    choice.day.date && chooser("day", "Day", dates.reverse(), choice.day.name),
    chooser("feature", "Feature", named(features), choice.feature),
    segments.length && chooser("segment", "Segment", [["", "all rows"], ...named(segments)], choice.segment),
    outputs.length > 1 && chooser("output", "Output", named(outputs), choice.output),
    choice.version && chooser("version", "Model version", named(versions), choice.version),
  ].filter(Boolean);
}

const allRowsNote = ({ segment }) => segment && note(`This is of all rows, and not only of ${segment}.`);
const scope = (choice) => [choice.day.date, choice.segment].filter(Boolean).join(", ");
const titled = (title, choice) => (scope(choice) ? `${title}: ${scope(choice)}` : title);

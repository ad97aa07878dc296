// What the reader has chosen, and the facts that go with it. It lives in the address, so Back and links work.

const segmentName = (column, value) => `${column} = ${value ?? "(null)"}`;

/** Each line also gets the `name` of its segment, which is empty for all rows. */
function records(columns) {
  const names = Object.keys(columns);
  return columns.rows.map((_, i) => {
    const line = Object.fromEntries(names.map((name) => [name, columns[name][i]]));
    return { ...line, name: line.segment_column === null ? "" : segmentName(line.segment_column, line.segment) };
  });
}

const days = facts.days.map((day, place) => ({ ...day, place, name: day.date ?? "all rows" }));
const [overall, segmented, scores] = [facts.summary, facts.segments, facts.scores].map(records);
const alertsByDay = grouped(facts.alerts, (alert) => alert.day);
const isOfScore = (alert) => alert.feature === "the score";
const isPrinting = () => document.documentElement.classList.contains("printing");
const asked = () => new URLSearchParams(location.hash.slice(1));

function currentChoice() {
  const lacking = [];
  const pick = (key, options, usual, what = key) => {
    if (options.includes(asked().get(key))) return asked().get(key);
    if (asked().get(key)) lacking.push(`This page has no ${what} ${asked().get(key)} here, so it shows ${usual || "all rows"}.`);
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
  const feature = pick("feature", features, ofDay(whole).find((cell) => cell.null_rate < 1)?.feature ?? features[0]);
  const sample = facts.samples.find((each) => each.day === day.place && each.model_version === version);
  const options = { versions, segments, features, outputs: meaning.outputs };
  const chosen = { day, version, output, segment, feature, pick, lacking };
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

/** The address of a feature's own page, or of the overview for an alert of the score. */
function choiceOf(cell) {
  const { output, feature, model_version: version } = cell;
  const own = isOfScore(cell) ? { tab: "overview", feature: "", at: "score" } : { tab: "features", feature, at: "feature" };
  return { day: days[cell.day].name, output, version, segment: "", ...own };
}

/** `options` are pairs of a value and its text. */
function chooser(key, label, options, chosen) {
  const change = () => goTo({ [key]: options[select.selectedIndex][0] })();
  const select = el("select", { id: `choose-${key}`, change }, options.map(([, text]) => el("option", {}, text)));
  select.selectedIndex = options.findIndex(([value]) => value === chosen);
  return el("label", {}, label, select);
}

function choosers(choice) {
  const dates = days.map((day) => [day.name, day.name + (alertsByDay.has(day.place) ? " ▲" : "")]);
  const { segments, outputs, versions } = choice.options;
  return [
    choice.day.date && chooser("day", "Day", dates.reverse(), choice.day.name),
    segments.length && chooser("segment", "Segment", [["", "all rows"], ...named(segments)], choice.segment),
    outputs.length > 1 && chooser("output", "Output", named(outputs), choice.output),
    choice.version && chooser("version", "Version", named(versions), choice.version),
  ].filter(Boolean);
}

const featureChooser = (choice) => el("div", { class: "pickers" }, chooser("feature", "Feature", named(choice.options.features), choice.feature));
const absence = (day, ofSegments) =>
  !ofSegments || day.place >= facts.segments_from ? "There are no such rows." : `This page has segments from ${days[facts.segments_from].name} on.`;
const allRowsNote = ({ segment }) => segment && note(`This is of all rows, and not only of ${segment}.`);
const scope = (choice) => [choice.day.date, choice.segment].filter(Boolean).join(", ");
const titled = (title, choice) => (scope(choice) ? `${title}: ${scope(choice)}` : title);

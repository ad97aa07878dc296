// The first screen: was the night healthy, what drives the score, and did it move?

const RECENT_DAYS = 60; // the tab of drift has them all
const EXPLAINED_FEATURES = 3; // on a line of the verdict with more, their inputs' changes would drown their names

function overviewTab(choice) {
  const lines = choice.scores.filter((line) => line.name === choice.segment);
  const today = lines.find((line) => line.day === choice.day.place);
  return [verdictSection(choice), today && tiles(today, choice), pair(driversSection(choice), scoreSection(lines, today, choice))];
}

function verdictSection({ day }) {
  const { level, headline, remarks } = day.verdict;
  const groups = [...grouped(alertsByDay.get(day.place) ?? [], (alert) => alert.heading)];
  const compared = day.baseline && ` is compared with its baseline, ${day.baseline}`;
  return section("verdict", headline, [
    groups.length && cut("causes", groups, isNarrow() ? 2 : 4, "causes, the gravest", (shown) => list(shown.map(causeLine))),
    ...remarks.map((text) => p(text)),
    compared && note(day.date, compared, "."),
  ], level);
}

function causeLine([heading, alerts]) {
  const byFeature = [...grouped(alerts, (alert) => alert.feature).values()];
  const isExplained = byFeature.length <= EXPLAINED_FEATURES;
  const entry = (own) => {
    const [first] = own;
    const where = whose(first) + (own.length > 1 ? ` and ${count(own.length - 1)} more` : "");
    if (isOfScore(first)) return [first.change, first.model_version && ` (version ${first.model_version})`, ". ", link(choiceOf(first), "See its trend")];
    const details = [where, isExplained && first.change].filter(Boolean).join(": ");
    return [link(choiceOf(first), first.feature), details && ` (${details})`];
  };
  const others = byFeature.length > 10 && [" and ", link({ tab: "drift", at: "alerts" }, `${byFeature.length - 10} more`)];
  return [el("b", {}, `${heading}: `), joined(byFeature.slice(0, 10).map(entry)), others];
}

/** The version and the output that an alert is for, where the job has several. */
function whose({ day, model_version: version, output }) {
  const hasSeveral = facts.meanings[days[day].meanings[version]].outputs.length > 1;
  return [version && `version ${version}`, hasSeveral && `output ${output}`].filter(Boolean).join(", ");
}

function tiles(today, choice) {
  const tile = (name, value, remark) =>
    el("div", { class: "tile" }, el("span", { class: "note" }, name), el("b", {}, value), el("span", { class: "note" }, remark));
  const usually = (value, format) => value != null && `usually ${format(value)}`;
  const [share, [leader]] = [today.selected_share, choice.ofDay(choice.cells)];
  return el("div", { class: "tiles", id: "figures" }, [
    today.rows != null && tile("Rows explained", count(today.rows), usually(today.usual_rows, (rows) => count(Math.round(rows)))),
    today.mean != null && tile("Mean score", number(today.mean, 3), usually(today.shift && today.mean - today.shift, (mean) => number(mean, 3))),
    share != null && tile(`With ${choice.meaning.selection ?? "reasons"}`, percent(share), usually(today.usual_share, percent)),
    leader?.mean_abs && !isNarrow() && tile("Strongest feature", leader.feature, `moves it by ${number(leader.mean_abs, 2)}`),
  ]);
}

function driversSection(choice) {
  const cells = choice.ofDay(choice.cells);
  const shown = cells.slice(0, isNarrow() ? 6 : 12).map((cell) => cell.feature);
  const parts = cells.length ? [beeswarm(shown, choice, true), !sampledRows(choice).length && importance("leaders", cells.slice(0, shown.length))] : [];
  return section("drivers", "What drives the score", cells.length ? parts : [p(absence(choice.day, choice.segment))]);
}

function scoreSection(lines, today, choice) {
  const selects = lines.some((line) => line.selected_share != null);
  const end = Math.max(calendar.indexOf(choice.day.date) + 1, RECENT_DAYS);
  const dates = calendar.slice(end - RECENT_DAYS, end);
  const height = isNarrow() ? 140 : selects ? 170 : 310;
  return section("score", days.length > 1 ? "Did the score move?" : "The score", [
    today?.shift != null && p(movedInWords(today, choice)),
    days.length > 1 && scoreTrend("score", choice, lines, { dates, height }),
    days.length < 2 && today?.p05 != null && p(`90% of the scores lie between ${number(today.p05, 3)} and ${number(today.p95, 3)}.`),
    days.length > 1 && selects && shareTrend("share", choice, `Rows with ${choice.meaning.selection ?? "reasons"}`, lines.map((line) => ({ ...line, cause: null })), "selected_share", dates),
    note(choice.meaning.sentences[0]),
  ]);
}

function movedInWords({ shift }, choice) {
  const leaders = descending(choice.ofDay(choice.whole).filter((cell) => cell.mean_shift * shift > 0), (cell) => Math.abs(cell.mean_shift));
  const part = (cell) => [link(choiceOf(cell), cell.feature), ` (${signed(cell.mean_shift, 2)})`];
  const through = leaders.length && [", most of all through ", joined(leaders.slice(0, 3).map(part))];
  return shift ? [`Its mean is ${number(Math.abs(shift), 2)} ${shift > 0 ? "higher" : "lower"} than usual`, through, "."] : "Its mean is as usual.";
}

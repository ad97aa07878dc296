// The score itself: its trend, and whether the chosen day moved it.

function scoreSection(choice) {
  const { day, meaning, segment } = choice;
  const byDay = new Map(choice.scores.filter((line) => line.name === segment).map((line) => [line.day, line]));
  const today = byDay.get(day.place);
  const alert = choice.scores.find((line) => line.day === day.place && line.cause);
  const of = (name) => (each) => byDay.get(each.place)?.[name];
  const series = [
    ["mean", "down", "solid", of("mean")],
    ["95th percentile", "faint", "dash", of("p95")],
    ["5th percentile", "faint", "dot", of("p05")],
  ];
  const alerted = [...byDay.values()].filter((line) => line.cause);
  const trend = { title: "The score, day by day", unit: meaning.unit, series, alerted, height: (line) => line.mean };
  const share = { title: "The share of rows selected for reasons", series: [["share", "down", "solid", of("selected_share")]] };
  const selects = [...byDay.values()].some((line) => line.selected_share != null);
  const parts = [
    p(el("b", {}, today ? scoreInWords(today, meaning) : absence(day, segment)), today && movedInWords(choice, today)),
    alert && p(el("mark", {}, `Alert${segment ? ", over all rows" : ""}: ${alert.cause}.`)),
    days.length > 1 && (selects ? pair(overTime("score", choice, trend), overTime("share", choice, share)) : overTime("score", choice, trend)),
  ];
  return section("score", titled("The score", choice), parts, alert ? "alert" : today?.psi != null ? "quiet" : "");
}

function scoreInWords(today, meaning) {
  const selected = today.selected_share == null ? "" : ` Of its rows, ${percent(today.selected_share)} were selected.`;
  return `The mean is ${number(today.mean, 4)}, in ${meaning.unit}, over ${plural(today.rows, "row")}.${selected}`;
}

/** The features' shifts add up to the score's. They are known for all rows together. */
function movedInWords(choice, today) {
  const cells = choice.ofDay(choice.whole).filter((cell) => cell.mean_shift != null);
  if (choice.segment || !cells.length) return null;
  const shift = sum(cells.map((cell) => cell.mean_shift));
  const leaders = descending(cells.filter((cell) => cell.mean_shift * shift > 0), (cell) => Math.abs(cell.mean_shift));
  const named = (cell, i) => [
    i && ", ",
    link({ ...choiceOf(cell), at: "feature" }, cell.feature),
    ` (${signed(cell.mean_shift, 2)})`,
  ];
  return [
    ` That is ${number(Math.abs(shift), 2)} ${shift > 0 ? "above" : "below"} its baseline's`,
    leaders.length && [", mostly through ", leaders.slice(0, 3).map(named)],
    today.cause ? "." : ". It did not alert.",
  ];
}

// The tab that sets two periods or two segments side by side.

const months = distinct(days.map((day) => day.date?.slice(0, 7))).filter(Boolean);
const [monthlyCells, monthlyScores] = [facts.monthly_summary, facts.monthly_scores].map(records);

function sidesTab(choice) {
  const { segments } = choice.options;
  const periods = distinct([choice.day.name, ...[...months].reverse(), ...days.map((day) => day.name).reverse()]);
  const usual = months.length > 1 ? months.slice(-2) : [days[choice.day.place - 1]?.name ?? choice.day.name, choice.day.name];
  const [a, b] = ["a", "b"].map((key, i) => {
    const segment = choice.pick(`${key}-segment`, ["", ...segments], (usual[0] === usual[1] && segments[i]) || "", "segment");
    return sideOf(choice, choice.pick(key, periods, usual[i], "period"), segment);
  });
  const pickers = (key, label, side) =>
    el("div", { class: "pickers" }, [
      choice.day.date && chooser(key, label, named(periods), side.period),
      segments.length && chooser(`${key}-segment`, "Segment", [["", "all rows"], ...named(segments)], side.segment),
    ]);
  return section("sides", "Side by side", [
    [pickers("a", "From", a), pickers("b", "To", b)],
    a.rows && b.rows ? [sidesTable([a, b]), sidesCompared(a, b)] : p("One of these has no rows on this page."),
    note("For error bars, and for any other periods, run ", el("code", {}, `shapjobs diff ${facts.job_file}`), "."),
  ]);
}

function sideOf(choice, period, segment) {
  const isMonth = months.includes(period);
  const isInMonth = (line) => line.month === period && line.output === choice.output && line.model_version === choice.version;
  const isOwn = (line) => line.name === segment && (isMonth ? isInMonth(line) : days[line.day].name === period);
  const cells = (isMonth ? monthlyCells : segment ? choice.parts : choice.whole).filter(isOwn);
  const label = [choice.day.date && period, segment].filter(Boolean).join(", ") || "all rows";
  const places = days.filter((day) => day.name.startsWith(period)).map((day) => day.place);
  const features = new Map(cells.map((cell) => [cell.feature, cell]));
  return { ...(isMonth ? monthlyScores : choice.scores).find(isOwn), period, segment, label, places, features };
}

function sidesCompared(a, b) {
  const both = [...a.places, ...b.places];
  if (days.slice(smallest(both) + 1, largest(both) + 1).some((day) => day.new_game)) {
    return p("The model or the fill changed between them, so their features cannot be compared here.");
  }
  const part = ([feature, first]) => ({ feature, value: (b.features.get(feature)?.mean ?? 0) - first.mean });
  return differenceSteps("sides", { a, b, unit: "mean score", parts: descending([...a.features].map(part), (each) => Math.abs(each.value)) });
}

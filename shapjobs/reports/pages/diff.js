// The page of `shapjobs diff`.

function splitSection() {
  const { a, b, unit, notes } = facts;
  const parts = facts.features.map((each) => ({ ...each, error: each.std_error }));
  const model = { feature: "the change of model", value: facts.model_change, error: facts.model_change_std_error };
  return section("split", `${b.label} against ${a.label}`, [
    p(el("b", {}, `The mean score differs by ${interval(facts.difference, facts.std_error, 4)}, in ${unit}.`)),
    facts.selection && p(el("b", {}, facts.selection)),
    sidesTable([a, b]),
    differenceSteps("split", { a, b, unit, parts, last: facts.has_model_change ? [model] : [] }),
    ...notes.map((text) => note(text)),
  ]);
}

function ranksSection() {
  const ranks = ([best, worst]) => (best === worst ? String(best) : `${best} to ${worst}`);
  const line = (each) => [each.feature, interval(each.value, each.std_error), ranks(each.rank_a), ranks(each.rank_b)];
  const head = ["Feature", "Its part", `Rank in ${facts.a.label}`, `Rank in ${facts.b.label}`];
  return section("ranks", "Each feature", [
    note("Rank 1 moves a score most, on average."),
    cut("ranks", facts.features, 50, "features, the largest", (shown) => table(head, shown.map(line))),
  ]);
}

showPage(() => [splitSection(), ranksSection()]);

// The comparison of three fills.

const [, anchor] = facts.fills;
const ranked = descending(anchor.features.keys(), (i) => -anchor.features[i].rank);
const threshold = percent(facts.proxy_share);

function verdictOf(side) {
  const [first] = descending(side.features, (standing) => -standing.rank);
  const leader = anchor.features[ranked[0]].feature;
  const [mover] = descending(side.features, (standing) => Math.abs(standing.rank_change));
  const [turner] = descending(side.features, (standing) => standing.sign_changes);
  const places = plural(Math.abs(mover.rank_change), "place");
  return [
    el("b", {}, `The ${side.fill} fill `),
    first.feature === leader ? `also puts ${leader} first. ` : `puts ${first.feature} first, not ${leader}. `,
    mover.rank_change
      ? `${mover.feature} moves most: it ${mover.rank_change > 0 ? "gains" : "loses"} ${places}. `
      : "No feature changes its rank. ",
    turner.sign_changes
      ? `${turner.feature} changes sign most often, in ${percent(turner.sign_changes)} of rows.`
      : "No value clearly changes its sign.",
  ];
}

function verdictsSection() {
  const what = [facts.date, `model ${facts.model}`, facts.output !== "value" && `output ${facts.output}`];
  return section("verdicts", "Does the fill change the answer?", [
    p(`The same ${plural(facts.rows, "row")} under three fills: ${what.filter(Boolean).join(", ")}.`),
    p(`The interventional fill puts ${anchor.features[ranked[0]].feature} first. Against it:`),
    list(facts.fills.filter((side) => side !== anchor).map(verdictOf)),
    p("None is the right one: each answers another question."),
    list(facts.fills.map((side, i) => [el("b", {}, side.fill), ` (${side.about}): ${facts.fills_in_words[i]}.`])),
    note(facts.scale_in_words),
    ...facts.notes.map((text) => note(text)),
  ]);
}

function auditSection() {
  const flagged = facts.proxies.filter((proxy) => proxy.flagged).map((proxy) => proxy.feature);
  const several = flagged.length > 1;
  const verdict = flagged.length
    ? `${flagged.join(", ")} ${several ? "are proxies" : "is a proxy"}: the model does not use ` +
      `${several ? "them, but each gives" : "it, but it gives"} away something that the model does use.`
    : facts.proxies.length
      ? "No column that was audited is a proxy."
      : "Nothing was audited: the model uses every input. Add a column to input.keep to audit it.";
  const line = (proxy) => [
    proxy.feature,
    proxy.model_input ? "an input that is never used" : "not a model input",
    percent(proxy.share),
    proxy.flagged ? el("mark", {}, "▲ a proxy") : `not clearly over ${threshold}`,
  ];
  const lines = (shown) => table(["Column", "Role", "Share of the attribution", "Verdict"], shown.map(line));
  const parts = [
    p(el("b", {}, verdict)),
    note(`An unused column is a proxy if it earns ${threshold} of the conditional attribution, beyond sampling error.`),
    facts.proxies.length && cut("proxies", facts.proxies, 20, "columns, the largest", lines),
  ];
  return section("audit", "Proxy audit", parts, flagged.length ? "alert" : facts.proxies.length ? "quiet" : "");
}

function sideBySide(places) {
  const looks = [["faint", "/"], ["down", ""], ["up", "."]];
  const traces = facts.fills.map((side, i) => {
    const standings = places.map((place) => side.features[place]);
    const marks = standings.map((each) => ({
      cells: [each.feature, side.fill, number(each.mean_abs), signed(each.mean), String(each.rank)],
    }));
    const [shade, shape] = looks[i];
    const marker = { color: colour(shade), pattern: { shape, fillmode: "overlay", fgcolor: colour("card"), size: 5 } };
    return bars(standings.map((each) => each.mean_abs), marks, { name: side.fill, marker });
  });
  return figure("importance", {
    title: "How far each feature moves a score, under each fill",
    head: ["feature", "fill", "mean absolute", "mean", "rank"],
    traces,
    x: { title: `mean absolute attribution, ${facts.unit}` },
    y: namesAxis(places.map((place) => anchor.features[place].feature)),
    height: heightOf(places.length, 40) + 30,
    layout: { showlegend: true },
  });
}

function ranksTable(places) {
  const cell = ({ mean_abs, rank, rank_change, sign_changes }) => {
    const moved = rank_change ? `, ${rank_change > 0 ? "up" : "down"} ${Math.abs(rank_change)}` : "";
    const turned = sign_changes ? `; other sign in ${percent(sign_changes)}` : "";
    return el("div", {}, number(mean_abs, 3), el("div", { class: "note" }, mean_abs ? `rank ${rank}${moved}${turned}` : "no part"));
  };
  const line = (place) => [anchor.features[place].feature, ...facts.fills.map((side) => cell(side.features[place]))];
  const bases = ["(base value)", ...facts.fills.map((side) => number(side.base_value))];
  return table(["Feature", ...facts.fills.map((side) => side.fill)], [bases, ...places.map(line)]);
}

showPage(() => [
  verdictsSection(),
  auditSection(),
  section("importance", "Importance", [cut("importance", ranked, 14, "features, the largest", sideBySide)]),
  section("ranks", "Ranks and signs", [
    note(`Mean absolute attribution, in ${facts.unit}. Places and rows' signs are against the interventional fill's.`),
    cut("ranks", ranked, 50, "features, the largest", ranksTable),
  ]),
]);

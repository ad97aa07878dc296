// The tab for those who ask: what the values mean, when a day alerts, and how the runs went.

function methodTab(choice) {
  const { meaning, day } = choice;
  const fill = "To find it, the feature is taken away, and the fill says what stands in for it.";
  return [
    pair(
      section("meaning", "What the values mean", [p(ATTRIBUTION, " ", fill), ...meaning.sentences.map((text) => p(text)), note(meaning.ids)]),
      day.date && section("rules", "When a day alerts", [p("A day is compared with its baseline, usually the days before it."), list(meaning.rules)]),
    ),
    healthSection(choice),
  ];
}

function healthSection(choice) {
  const { counts, run_id, published_at } = choice.day;
  const fates = { explained: "explained", filtered: "filtered out", rejected: "rejected", waiting: "await a label" };
  const met = Object.entries(fates).filter(([name]) => name === "explained" || days.some((day) => day.counts[name]));
  const lines = days.map((day) => ({ day: day.place, seconds: day.seconds, ...day.counts }));
  const absent = calendar.length - days.length;
  const trend = (id, title, measures) => overTime(id, choice, { title, lines, measures, y: { rangemode: "tozero" }, height: 180 });
  return section("health", "The runs", [
    p(`${count(counts.read)} rows read = ${met.map(([name, fate]) => `${count(counts[name])} ${fate}`).join(" + ")}.`),
    absent > 0 && p(el("mark", {}, `Not published in this period: ${plural(absent, "day")}.`)),
    facts.other_days && p(`Outside this page: ${plural(facts.other_days, "published day")}. --date shows others.`),
    days.length > 1 &&
      pair(
        trend("counts", "Rows explained", Object.fromEntries(met)),
        lines.some((line) => line.rejected) && trend("rejections", "Rows rejected", { rejected: "rejected" }),
        trend("seconds", "Seconds of workers' time", { seconds: "seconds" }),
      ),
    note(`Run ${run_id}, published ${published_at}.`),
  ]);
}

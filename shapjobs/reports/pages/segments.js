// The tab of the segments.

function segmentsTab(choice) {
  const cells = choice.ofDay(choice.parts);
  const groups = descending(grouped(cells, (cell) => cell.name).values(), (group) => group[0].rows);
  const chart = (shown) => segmentBars(shown, choice);
  const held = sum(groups.map((group) => group[0].rows)) / distinct(cells.map((cell) => cell.segment_column)).length;
  return section("segments", `Segments${choice.day.date ? `: ${choice.day.date}` : ""}`, [
    groups.length ? cut("drivers", groups, 6, "segments, the largest", (shown) => segmentDrivers(shown, choice)) : p(absence(choice.day, true)),
    held < choice.ofDay(choice.whole)[0]?.rows && note("The smallest segments are only in the summary table."),
    groups.length && [!isPrinting() && featureChooser(choice), cut("segments", groups, 15, "segments, the largest", chart)],
  ]);
}

function segmentBars(groups, { feature }) {
  const cells = groups.flatMap((group) => group.filter((cell) => cell.feature === feature));
  const marks = cells.map((cell) => ({
    cells: [cell.name, signed(cell.mean), number(cell.mean_abs), count(cell.rows)],
    open: goTo({ segment: cell.name, tab: "overview" }),
  }));
  const marker = { color: cells.map((cell) => colour(cell.mean > 0 ? "up" : "down")) };
  return figure("segments", {
    title: `What ${feature} does to each segment's scores`,
    about: "To the right it raises them, and to the left it lowers them.",
    head: ["segment", "mean", "mean absolute", "rows"],
    traces: [bars(cells.map((cell) => cell.mean), marks, { marker })],
    x: { title: "mean effect on the score" },
    y: namesAxis(cells.map((cell) => cell.name)),
    height: heightOf(cells.length),
  });
}

function segmentDrivers(groups, choice) {
  const score = (name) => choice.scores.find((line) => line.day === choice.day.place && line.name === name)?.mean;
  const most = (group, sign) => {
    const strongest = descending(group.filter((cell) => sign * cell.mean > 0), (cell) => sign * cell.mean).slice(0, 2);
    return strongest.map((cell) => `${cell.feature} ${signed(cell.mean, 2)}`).join(", ");
  };
  const line = (group) => {
    const [{ name, rows }] = group;
    return [link({ segment: name, tab: "overview" }, name), count(rows), number(score(name), 4), most(group, 1), most(group, -1)];
  };
  return table(["Segment", "Rows", "Mean score", "Raised most by", "Lowered most by"], groups.map(line));
}

// A waterfall: from one number, by steps, to another.

/** `first` and `last` are a name and a number. A step has a `label`, a `value`, and the `cells` that `head` names. */
function waterfall(id, { title, about, head, unit, first, last, steps }) {
  const values = steps.map((step) => step.value);
  const starts = values.map((_, i) => first[1] + sum(values.slice(0, i)));
  const ends = [...starts, last[1]];
  const [low, high] = [smallest(ends), largest(ends)];
  const labels = { textposition: "outside", constraintext: "none", cliponaxis: false, textfont: { color: colour("ink") } };
  const trace = bars(values, steps.map(({ cells }) => ({ cells })), {
    y: values.map((_, i) => i + 1),
    base: starts,
    marker: { color: values.map((value) => colour(value > 0 ? "up" : "down")) },
    text: values.map((value) => signed(value, 3)),
    ...labels,
  });
  const totals = {
    ...dots([first[1], last[1]], [0, steps.length + 1], null, { size: 9, color: colour("ink") }),
    mode: "markers+text",
    text: [first, last].map(([, total]) => number(total, 4)),
    textposition: "middle right",
    textfont: labels.textfont,
  };
  // Each runs only through the gap between two bars, so that it crosses no label.
  const joint = (x, i) => ({ type: "line", x0: x, x1: x, y0: i + 0.3, y1: i + 0.7, line: { color: colour("faint"), width: 1 } });
  const room = (high - low || 1) * (isNarrow() ? 0.45 : 0.16);
  return figure(id, {
    title,
    about,
    head,
    traces: [trace, totals],
    x: { title: unit, range: [low - room, high + room], zeroline: false, showgrid: false },
    y: namesAxis([first[0], ...steps.map((step) => step.label), last[0]]),
    height: heightOf(steps.length + 2, 26),
    layout: { shapes: ends.map(joint) },
  });
}

/** Of a difference in means. `parts` have a `feature`, a `value` and an `error`, and `last` follow them all. */
function differenceSteps(id, { a, b, unit, parts, last = [] }) {
  const step = ({ feature, value, error }) => ({ label: feature, value, cells: [feature, interval(value, error, 6)] });
  return cut(id, parts, 10, "features, the largest", (shown) => {
    const rest = parts.slice(shown.length);
    const others = rest.length ? [{ feature: plural(rest.length, "other"), value: sum(rest.map((p) => p.value)) }] : [];
    return waterfall(id, {
      title: `From the mean score of ${a.label} to that of ${b.label}`,
      about: ["This is the model's account of the difference, and not a cause.", parts[0]?.error && " ± is a 95% interval."],
      head: ["feature", "its part of the difference"],
      unit,
      first: [a.label, a.mean],
      last: [b.label, b.mean],
      steps: [...shown, ...others, ...last].map(step),
    });
  });
}

function sidesTable(sides) {
  const selects = sides.every((side) => side.selected_share != null);
  const line = (side) => [side.label, count(side.rows), number(side.mean, 5), ...(selects ? [percent(side.selected_share)] : [])];
  return table(["Group", "Rows", "Mean score", ...(selects ? ["Selected for reasons"] : [])], sides.map(line));
}

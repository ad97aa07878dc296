// A waterfall: from one number, by steps, to another.

/** `first` and `last` are a name and a number. A step has a `label`, a `value`, and the `cells` that `head` names. */
function waterfall(id, { title, about, head, unit, first, last, steps }) {
  const values = steps.map((step) => step.value);
  const starts = values.map((_, i) => first[1] + sum(values.slice(0, i)));
  const [low, high] = [smallest, largest].map((end) => end([...starts, last[1]]));
  const trace = bars(values, steps.map(({ cells }) => ({ cells })), {
    base: starts,
    marker: { color: values.map((value) => colour(value > 0 ? "up" : "down")) },
    text: values.map((value) => signed(value, 3)),
    textposition: "outside",
    constraintext: "none",
    cliponaxis: false,
  });
  const room = (high - low || 1) * (isNarrow() ? 0.45 : 0.16);
  const line = { color: colour("ink"), width: 1, dash: "dot" };
  const upright = ([, x]) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line, layer: "below" });
  const name = ([text, x], y) => ({
    text: `${shortened([text])[0]} ${number(x, 4)}`,
    xanchor: x > (low + high) / 2 ? "right" : "left",
    showarrow: false,
    bgcolor: colour("card"),
    x,
    y,
  });
  return figure(id, {
    title,
    about,
    head,
    traces: [trace],
    x: { title: unit, range: [low - room, high + room], zeroline: false },
    y: { ...namesAxis(steps.map((step) => step.label)), range: [steps.length + 0.5, -1.5] },
    height: heightOf(steps.length + 2),
    layout: { shapes: [first, last].map(upright), annotations: [name(first, -1), name(last, steps.length)] },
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
      about: "This is the model's account of the difference, and not a cause. ± is a 95% interval.",
      head: ["feature", "its part of the difference"],
      unit,
      first: [a.label, a.mean],
      last: [b.label, b.mean],
      steps: [...shown, ...others, ...last].map(step),
    });
  });
}

function sidesTable(sides) {
  const line = (side) => [side.label, count(side.rows), number(side.mean, 5)];
  return table(["Group", "Rows", "Mean score"], sides.map(line));
}

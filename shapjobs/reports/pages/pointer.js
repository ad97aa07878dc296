// Reading a chart's values by mouse, finger or keyboard. A mark has `x`, `y` and `cells`, and may have `open`.

const ALERT_REACH = { touch: 16, mouse: 3 }; // pixels, since a day may be narrower than one
const KEYS = "Arrow keys read the values, Page Up and Page Down skip 30, and Enter follows one.";
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const LEAPS = { PageUp: [0, -30], PageDown: [0, 30], Home: [0, -Infinity], End: [0, Infinity] };

function pixelsOf(chart, { x, y }) {
  const { xaxis, yaxis } = chart._fullLayout;
  return [xaxis._offset + xaxis.d2p(x), yaxis._offset + yaxis.d2p(y)];
}

/** Returns the ring and the label that show one of the `lines` of marks. `along` is the one axis that picks a mark. */
function readable(chart, lines, { head, along, isStart }) {
  const [cursor, label] = [el("div", { class: "cursor" }), el("output", {})];
  const show = (mark, withButton) => {
    const said = mark?.cells.flatMap((cell, i) => (cell ? printable(`${head[i]}: ${cell}`) : []));
    label.textContent = said?.join("\n") ?? "";
    if (!mark) return;
    if (withButton && mark.open) label.append(el("button", { click: mark.open }, "Open"));
    const [x, y] = pixelsOf(chart, mark);
    const left = Math.max(Math.min(x - label.offsetWidth / 2, chart.clientWidth - label.offsetWidth), 0);
    const top = y > label.offsetHeight + 14 ? y - label.offsetHeight - 14 : y + 14;
    Object.assign(cursor.style, { left: `${x}px`, top: `${y}px` });
    Object.assign(label.style, { left: `${left}px`, top: `${top}px` });
  };
  const markAt = (event) => chart.data && nearest(chart, lines.flat(), event, along);
  // A finger has no hover, so a tap only shows the values, and offers to follow them.
  const isTouch = (event) => event.pointerType === "touch";
  chart.addEventListener("pointermove", (event) => isTouch(event) || show(markAt(event)));
  chart.addEventListener("pointerleave", (event) => isTouch(event) || show());
  chart.addEventListener("pointerup", (event) => (isTouch(event) ? show(markAt(event), true) : event.button || markAt(event)?.open?.()));
  chart.addEventListener("touchend", (event) => event.cancelable && event.preventDefault()); // or it would press the new button
  chart.addEventListener("focus", () => chart.matches(":focus-visible") && (label.textContent = KEYS));
  chart.addEventListener("blur", (event) => label.contains(event.relatedTarget) || show());
  walkByKeys(chart, lines, show, isStart);
  return [cursor, label];
}

function nearest(chart, marks, event, along) {
  const box = chart.getBoundingClientRect();
  const distance = (mark) => {
    const [x, y] = pixelsOf(chart, mark);
    return Math.hypot(along === "y" ? 0 : event.clientX - box.x - x, along === "x" ? 0 : event.clientY - box.y - y);
  };
  const measured = descending(marks.map((mark) => [mark, distance(mark)]), ([, pixels]) => -pixels);
  const reach = ALERT_REACH[event.pointerType] ?? ALERT_REACH.mouse;
  return (measured.find(([mark, pixels]) => mark.isAlert && pixels <= reach) ?? measured[0])?.[0];
}

/** The first arrow key goes to the mark for which `isStart` holds. */
function walkByKeys(chart, lines, show, isStart) {
  let [line, place] = [0, -1];
  let start = isStart && lines[0] ? lines[0].findIndex(isStart) : -1;
  const within = (value, items) => Math.min(Math.max(value, 0), items.length - 1);
  chart.addEventListener("keydown", (event) => {
    if (event.key === "Enter") return lines[line]?.[place]?.open?.();
    const step = STEPS[event.key] ?? LEAPS[event.key];
    if (!step || !lines.length || !chart.data) return;
    event.preventDefault();
    const [down, along] = start >= 0 && STEPS[event.key] ? [0, 0] : step;
    if (start >= 0) [place, start] = [start, -1];
    line = within(line + down, lines);
    place = within(place + (lines.length > 1 ? along : along + down), lines[line]);
    show(lines[line][place]);
  });
}

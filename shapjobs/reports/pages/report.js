// The report: its tabs, drawn again whenever the choice changes. A printer gets them all.

function reportSections() {
  const choice = currentChoice();
  const hasSegments = choice.options.segments.length > 0;
  const tabs = [
    ["overview", "Overview", overviewTab],
    ["features", "Features", featuresTab],
    days.length > 1 && ["drift", "Drift", driftTab],
    hasSegments && ["segments", "Segments", segmentsTab],
    ["rows", "Rows", rowsTab],
    (days.length > 1 || hasSegments) && ["compare", "Compare", sidesTab],
    ["method", "Method", methodTab],
  ].filter(Boolean);
  const current = choice.pick("tab", tabs.map(([key]) => key), "overview");
  const tabLink = ([key, name]) => el("a", { id: `tab-${key}`, href: address({ tab: key }), ...(key === current && { "aria-current": "page" }) }, name);
  document.getElementById("tabs").replaceChildren(...tabs.map(tabLink));
  document.getElementById("choices").replaceChildren(...choosers(choice));
  const sections = tabs.filter(([key]) => key === current || isPrinting()).map(([, , draw]) => draw(choice));
  const leftOut = `This page leaves out ${plural(facts.other_versions, "model version")}. It has those with the most alerts, and then the largest.`;
  return [
    choice.lacking.length && el("p", { id: "lacking", role: "status" }, el("mark", {}, choice.lacking.join(" "))),
    sections,
    facts.other_versions && note(leftOut),
  ];
}

/** To the section that the address names, or else back to where the reader was. */
function moveFocus(formerId) {
  const target = document.getElementById(asked().get("at"));
  (target ?? document.getElementById(formerId))?.focus({ preventScroll: true });
  target?.scrollIntoView();
}

const drawReport = showPage(reportSections);
moveFocus();
addEventListener("hashchange", () => {
  const { id } = document.activeElement;
  // The sections above may change their height, and the one that is being read must not move with that.
  const read = document.activeElement.closest("section") ?? document.elementFromPoint(innerWidth / 2, innerHeight / 2)?.closest("section");
  const top = read?.getBoundingClientRect().top;
  drawReport();
  const redrawn = read && document.getElementById(read.id);
  if (redrawn) scrollBy(0, redrawn.getBoundingClientRect().top - top);
  else scrollTo(0, 0);
  moveFocus(id);
});

// The report: its sections, drawn again whenever the choice changes.

function reportSections() {
  const choice = currentChoice();
  document.getElementById("choices").replaceChildren(...choosers(choice));
  return [
    choice.lacking.length && el("p", { id: "lacking", role: "status" }, el("mark", {}, choice.lacking.join(" "))),
    facts.other_versions && note(`This page leaves out ${number(facts.other_versions, 15)} model versions. It has those with the most alerts, and then the largest.`),
    scoreSection(choice),
    pair(changesSection(choice), meaningSection(choice)),
    sidesSection(choice),
    sizesSection(choice),
    featureSection(choice),
    driftSection(choice),
    segmentsSection(choice),
    pairsSection(choice),
    rowSection(choice),
    healthSection(choice),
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
  moveFocus(id);
});

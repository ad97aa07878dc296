// The report: its sections, drawn again whenever the choice changes.

function reportSections() {
  const choice = currentChoice();
  document.getElementById("choices").replaceChildren(...choosers(choice));
  return [
    pair(changesSection(choice), meaningSection(choice)),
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
  drawReport();
  moveFocus(id);
});

// Renders the top-ranked findings as cards of sentences.

const MAX_CARDS = 4;

// Returns the first `maxCount` findings whose itemset is neither a subset nor a superset of an earlier one's.
function selectDistinctFindings(rows, maxCount) {
  const selected = [];
  for (const finding of groupIntoFindings(rows)) {
    const items = new Set(finding[0].items);
    const isNested = ([other]) => items.isSubsetOf(new Set(other.items)) || items.isSupersetOf(new Set(other.items));
    if (!selected.some(isNested) && selected.push(finding) === maxCount) break;
  }
  return selected;
}

function renderCard(finding) {
  const [row] = finding;
  return createElement(
    "article",
    { className: "card", style: `border-top-color: ${getColorBin(row).color}` },
    isGrouped && createElement("p", { className: "quiet" }, `In ${formatGroup(row)}`),
    describeFinding(finding).map((paragraph, index) =>
      createElement("p", { className: index ? "" : "lead" }, paragraph),
    ),
    renderBadge(row),
  );
}

// Each of these functions returns a [title, rows, maxCardCount] array for each section.
function buildAssociationSections(rows, selectedItems) {
  const multiItemRows = rows.filter((row) => row.items.length > 1);
  if (!multiItemRows.length) return [["Bought most often", rows, MAX_CARDS - 1]];
  const getRank = (row) => selectedItems.length > 0 && !isSameItemset(row.antecedent, selectedItems);
  const rankedRows = multiItemRows.sort((a, b) => getRank(a) - getRank(b));
  const positiveRows = rankedRows.filter((row) => !isNegative(row));
  // Beside positive findings, a negative one needs more than a slight deviation to get a card.
  const negativeRows = rankedRows.filter((row) => row.ratio < (positiveRows.length ? RATIO_BINS[0].upperBound : 1));
  const names = formatItems(selectedItems);
  const titles = hasWindow
    ? [names ? `Before and after ${names}` : "What follows what", "Follows less often"]
    : names
      ? [`Bought with ${names}`, "Less often with it"]
      : ["Bought together", "Often bought apart"];
  return [
    [titles[0], positiveRows, MAX_CARDS - 1],
    [titles[1], negativeRows, positiveRows.length ? 1 : MAX_CARDS - 1],
  ];
}

function buildChangeSections(rows) {
  const [rises, falls] = [1, -1].map((sign) => rows.filter((row) => row.changeSign === sign));
  if (!rises.length && !falls.length) return [["No clear change", rows, MAX_CARDS - 1]];
  const maxCardCount = rises.length && falls.length ? MAX_CARDS / 2 : MAX_CARDS - 1;
  return [
    ["Largest rises", rises, maxCardCount],
    ["Largest falls", falls, maxCardCount],
  ];
}

function renderFindings(rows, selectedItems) {
  const sections = isComparison ? buildChangeSections(rows) : buildAssociationSections(rows, selectedItems);
  const renderSection = ([title, sectionRows, maxCardCount]) => {
    const cards = selectDistinctFindings(sectionRows, maxCardCount).map(renderCard);
    const content = [createElement("h2", {}, title), createElement("div", { className: "cards" }, cards)];
    return cards.length ? createElement("div", { style: `flex: ${cards.length}` }, content) : [];
  };
  getElement("findings").replaceChildren(...sections.flatMap(renderSection));
}

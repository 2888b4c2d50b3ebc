// Initializes the page, and renders it again whenever the selection changes.

// The figures are slow to draw and lie below the table, so typing or resizing redraws them only after a pause.
const FIGURE_DELAY_MILLISECONDS = 40;

function describeSource() {
  const { baskets, distinctItems, groupCount, skippedGroups, coveredBaskets } = metadata;
  if (!baskets) return "";
  if (skippedGroups) {
    const basketText = coveredBaskets ? `${formatCount(coveredBaskets, "basket")} in ` : "";
    return `From ${basketText}${formatInteger(groupCount)} of ${formatCount(groupCount + skippedGroups, groupNoun)}; the others were too small.`;
  }
  const itemText = distinctItems ? ` and ${formatCount(distinctItems, "product")}` : "";
  return `From ${formatCount(baskets, "basket")}${itemText}${groupCount ? ` in ${formatCount(groupCount, groupNoun)}` : ""}.`;
}

// Returns `metadata.extent` with the title of the ranking column in place of its name.
function describeExtent() {
  const { extent, rankingColumn } = metadata;
  return extent.replace(`, by ${rankingColumn}`, () => `, by “${getStoredMeasure(rankingColumn).title}”`);
}

function describeResult() {
  const baselineText = metadata.skippedGroups ? "baskets" : formatCount(metadata.baselineBaskets, "basket");
  const sentences = [
    describeSource(),
    "A basket is one order or receipt.",
    hasWindow && `A rule tells what the same customer bought ${formatWindow()}.`,
    metadata.baseline &&
      `The baseline is the ${baselineText} with “${metadata.baseline}”, and “now” is all the others.`,
    referencePrefix === "mined_" && "These rows were found earlier, and have been counted again in these baskets.",
    !metadata.isComplete && `On this page: ${describeExtent()}`,
    metadata.testDescription,
  ];
  return sentences.filter(Boolean).join(" ");
}

function renderGlossary() {
  const entries = [
    metadata.kind === "rules" && {
      title: SIDE_TITLES.join(" → "),
      term: "antecedent → consequent",
      description: `A rule's first and second side. It looks at the baskets with all of the first, and counts those that ${hasWindow ? `were followed by the second ${formatWindow()}` : "also had the second"}.`,
    },
    ...measures,
    hasColumn("mined_count") && {
      title: "Before",
      description: "A number from the baskets in which the row was first found.",
    },
    hasColumn("baseline_count") && {
      title: "Baseline",
      description: "A number from the baskets that the others are compared with.",
    },
    metadata.isSignificant &&
      !isComparison && {
        title: metadata.isSolid ? "Solid" : "Likely",
        description: `${metadata.testDescription} Even a solid link does not show that one product makes people buy the other.`,
      },
  ];
  // `term` is the measure's name in the manual.
  const renderEntry = ({ title, term, description }) =>
    createElement("div", {}, createElement("dt", { title: term ?? "" }, title), createElement("dd", {}, description));
  getElement("glossary")
    .querySelector("dl")
    .append(...entries.filter((entry) => entry?.description).map(renderEntry));
}

function renderSelectionSummary(selection, rows) {
  const descriptions = buildFilters(selection).map(({ description }) => description);
  const totalText = formatCount(allRows.length, rowNoun) + (metadata.isComplete ? "" : " on this page");
  getElement("selected").textContent = descriptions.length
    ? `${rows.length ? formatInteger(rows.length) : "None"} of ${totalText}: ${descriptions.join("; ")}.`
    : "";
  getElement("selection").hidden = !descriptions.length;
  getElement("exported").textContent = "";
}

// Calls `render`. If that removes the focused element, focuses its replacement, or else the selection summary.
function preserveFocus(render) {
  const focusedElement = document.activeElement;
  render();
  if (!focusedElement.isConnected) (getElement(focusedElement.id) ?? getElement("selection")).focus();
}

async function initializePage() {
  getElement("intro").textContent = describeResult();
  renderGlossary();
  const [updateControls, updateNetwork, updateTable] = [createControls(), createNetwork(), await createTable()];
  let [renderedKey, findings, figureTimer] = ["", [], 0];
  bindExportButtons(() => findings.flat());

  // The counts, the table and the exports all derive from `rows`, in one synchronous step.
  function renderPage() {
    const previousKey = renderedKey;
    renderedKey = `${innerWidth}${location.hash}`;
    if (renderedKey === previousKey) return;
    const selection = readSelection();
    const [rows, selectedItems, sortOrder] = [
      filterRows(selection),
      getSelectedItems(selection, "with"),
      getSortOrder(selection),
    ];
    findings = groupIntoFindings(sortRows(rows, sortOrder));
    preserveFocus(() => {
      updateControls(selection);
      renderSelectionSummary(selection, rows);
      renderTrendCounts(selection);
      renderFindings(rows, selectedItems);
      renderGroupSummary(rows, selectedItems);
      updateTable(findings, sortOrder);
    });
    // `data-shown` is the fragment for which rendering is complete.
    delete document.body.dataset.shown;
    clearTimeout(figureTimer);
    figureTimer = setTimeout(() => {
      preserveFocus(() => {
        updateNetwork(rows, selectedItems);
        renderCharts(rows, selectedItems);
      });
      document.body.dataset.shown = location.hash;
    }, FIGURE_DELAY_MILLISECONDS);
  }

  addEventListener("hashchange", renderPage);
  addEventListener("resize", renderPage);
  renderPage();
}

initializePage();

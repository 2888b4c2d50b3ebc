// Compares findings across the groups of a result with `group_by`.

const MAX_COMPARED_GROUPS = 8;
const MAX_NAMED_GROUPS = 8;
const MIN_GROUP_COLUMN_PIXELS = 84;
const PANEL_INSET_PIXELS = 34;

const groupNoun = groupNouns.length === 1 ? groupNouns[0] : "group";
const formatGroupValues = (row) => row.group.join(", ");
const getRate = (row) => (row.antecedent ? row.confidence : row.support);

// Returns a map from `groupKey` to the row of `rows` with the sides of `target`. A stored reverse is reoriented.
function findRowsByGroup(rows, target) {
  const matches = rows
    .filter((row) => isSameItemset(row.items, target.items))
    .map((row) => (target.antecedent ? orientRow(row, target.antecedent) : row))
    .filter((row) => !target.antecedent || !row.antecedent || isSameItemset(row.antecedent, target.antecedent));
  return new Map(matches.map((row) => [row.groupKey, row]));
}

// Returns the row whose items are exactly `selectedItems`, preferably in that order.
function findSelectedRow(rows, selectedItems) {
  const matches = rows.filter((row) => isSameItemset([...new Set(row.items)], selectedItems));
  return matches.find((row) => row.sides.flat().every((item, index) => item === selectedItems[index])) ?? matches[0];
}

function renderGroupButton(row) {
  const values = [...new Set(row.sides.flat())].map((item) => item.value);
  return renderSelectionButton(`Show it in every ${groupNoun}`, "product compare", { with: values, side: [] });
}

// Renders the selected row in every group that has it, regardless of the filters.
function renderRowAcrossGroups(target) {
  const rowsByGroup = findRowsByGroup(allRows, target);
  const hasConfidence = [...rowsByGroup.values()].every((row) => row.antecedent && isKnown(row.confidence));
  const toEntry = (row) => {
    const [rate, totalCount] = hasConfidence ? [row.confidence, row.antecedentCount] : [row.support, row.basketCount];
    const { value, distinct } = row.numbers;
    const notes = [
      totalCount
        ? `${formatInteger(row.count)} of ${formatCount(totalCount, "basket")}`
        : formatCount(row.count, "basket"),
      isKnown(value) && `${valueNoun} ${formatValue(value)}`,
      isKnown(distinct) && formatCount(distinct, distinctNoun),
      row.trend,
    ];
    const note = notes.filter(Boolean).join(" · ");
    return {
      label: formatGroupValues(row),
      value: rate,
      valueText: formatPercent(rate),
      color: getColorBin(row).color,
      note,
    };
  };
  const entries = [...rowsByGroup.values()].map(toEntry).sort((a, b) => b.value - a.value || 0);
  const explanation = hasConfidence
    ? `Of the baskets with ${formatItems(target.antecedent)}, the share ${hasWindow ? "followed by" : "that also had"} ${formatItems(target.consequent)}.`
    : "The share of all baskets there.";
  const panel = renderBarChart("across-groups", `${formatRow(target)} in every ${groupNoun}`, explanation, entries);
  panel.append(renderLegend([...rowsByGroup.values()]), describeMissingGroups(rowsByGroup));
  return panel;
}

function describeMissingGroups(rowsByGroup) {
  const missingGroups = uniqueBy(allRows, (row) => row.groupKey).filter((row) => !rowsByGroup.has(row.groupKey));
  const missingCount = Math.max(missingGroups.length, metadata.groupCount - rowsByGroup.size);
  if (!missingCount) return "";
  const names = missingGroups.map(formatGroupValues).sort(collator.compare).slice(0, MAX_NAMED_GROUPS);
  const namesText = names.length ? ` (${names.join("; ")}${names.length < missingCount ? "; …" : ""})` : "";
  const text = `${metadata.isComplete ? "The result" : "This page"} has no such row for ${formatCount(missingCount, `other ${groupNoun}`)}${namesText}. That does not mean that it never happened there.`;
  return createElement("p", { className: "quiet" }, text);
}

// Renders a table of the top-ranked findings by the largest groups, with as many groups as fit the page's width.
function renderGroupComparison(rows) {
  const groups = uniqueBy(rows, (row) => row.groupKey).sort((a, b) => b.basketCount - a.basketCount || 0);
  const findings = selectDistinctFindings(
    rows.filter((row) => row.items.length > 1),
    MAX_BARS,
  );
  if (groups.length < 2 || !findings.length) return null;
  const longestWord = measureLongestWord(groups.slice(0, MAX_COMPARED_GROUPS).map(formatGroupValues), "bold 14px");
  const columnWidth = Math.max(MIN_GROUP_COLUMN_PIXELS, longestWord + 16);
  const labelWidth = Math.max(itemColumnWidth, narrowScreen.matches ? 0 : 240);
  const fittingCount = Math.floor((getElement("controls").clientWidth - PANEL_INSET_PIXELS - labelWidth) / columnWidth);
  const visibleGroups = groups
    .slice(0, Math.max(2, Math.min(MAX_COMPARED_GROUPS, fittingCount)))
    .sort((a, b) => collator.compare(formatGroupValues(a), formatGroupValues(b)));
  const renderCell = (row) => {
    if (!row) return "–";
    const note = formatCount(row.count, "basket");
    return renderBar({
      label: formatPercent(getRate(row)),
      fraction: getRate(row),
      color: getColorBin(row).color,
      note,
    });
  };
  const renderTableRow = ([target]) => {
    const rowsByGroup = findRowsByGroup(rows, target);
    const cells = visibleGroups.map(({ groupKey }) => createElement("td", {}, renderCell(rowsByGroup.get(groupKey))));
    return createElement("tr", {}, createElement("th", {}, formatRow(target)), cells);
  };
  const header = createElement(
    "tr",
    {},
    createElement("th", { style: `width: ${labelWidth}px` }),
    visibleGroups.map((group) => createElement("th", {}, formatGroupValues(group))),
  );
  const scopeText =
    visibleGroups.length < groups.length
      ? ` These are the ${visibleGroups.length} largest of ${formatCount(groups.length, groupNoun)}. Pick both products of a row to see it in all of them.`
      : "";
  const explanation = `How often each of the strongest findings holds in each ${groupNoun}. A dash means that the selection has no such row, not that it never happened.${scopeText}`;
  const table = createElement("table", { className: "plain" }, header, findings.map(renderTableRow));
  return renderPanel("groups", `By ${groupNouns.join(" and ")}`, explanation, table);
}

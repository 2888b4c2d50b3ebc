// The charts. Each function takes the filtered rows and returns a panel, or a falsy value if it has no data.

const MAX_BARS = 10;
const MAX_POINTS = 2000;
// Chart.js needs its canvas to be in the document, so plots are configured first and created later.
let scatterConfigs = [];

const sumBy = (rows, getValue) => rows.reduce((sum, row) => sum + getValue(row), 0);

// Lists each partner of `selectedItems` once, with its counts summed over the groups that have the row.
function renderPartnerChart(rows, selectedItems) {
  const orientedRows = rows
    .map((row) => orientRow(row, selectedItems))
    .filter((row) => isSameItemset(row.antecedent, selectedItems) && row.antecedentCount);
  const toPartner = (partnerRows) => {
    const groupRows = uniqueBy(partnerRows, (row) => row.groupKey);
    const [count, antecedentCount] = [
      sumBy(groupRows, (row) => row.count),
      sumBy(groupRows, (row) => row.antecedentCount),
    ];
    return { groupRows, count, antecedentCount };
  };
  const partners = [...Map.groupBy(orientedRows, (row) => getItemsetKey(row.consequent)).values()]
    .map(toPartner)
    .sort((a, b) => b.count - a.count)
    .slice(0, MAX_BARS);
  const entries = partners.map(({ groupRows, count, antecedentCount }) => {
    const [row] = groupRows;
    const [label, confidence] = [renderItemButtons(row.consequent), count / antecedentCount];
    if (isGrouped) {
      const valueText = `${formatInteger(count)} of ${formatInteger(antecedentCount)} (${formatPercent(confidence)}) in ${formatCount(groupRows.length, groupNoun)}`;
      return { label, value: count, valueText };
    }
    const support = row.consequentCount / row.basketCount;
    const valueText = formatPercent(confidence) + (support ? `, usually ${formatPercent(support)}` : "");
    return { label, value: count, valueText, color: getColorBin(row).color };
  });
  const names = formatItems(selectedItems);
  const explanation = isGrouped
    ? `Those baskets with each partner, added up over the ${pluralize(groupNoun)} that have the ${rowNoun}.`
    : "The share of those baskets with each partner, and its usual share of all baskets.";
  const title = hasWindow ? `What follows a basket with ${names}` : `What else is in a basket with ${names}`;
  const chart = renderBarChart("partners", title, explanation, entries);
  if (chart && !isGrouped) chart.append(renderLegend(partners.map(({ groupRows }) => groupRows[0])));
  return chart;
}

function renderFrequentItemChart(rows) {
  const occurrences = rows.flatMap((row) => row.items.slice(0, MAX_ITEM_NAMES).map((item) => ({ row, item })));
  const counts = new Map();
  for (const { row, item } of uniqueBy(occurrences, (entry) => entry.row.groupKey + entry.item.id)) {
    counts.set(item, (counts.get(item) ?? 0) + (getItemsetCount(row, [item]) || 0));
  }
  const entries = [...counts]
    .filter(([, count]) => count)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MAX_BARS)
    .map(([item, count]) => ({ label: renderItemButton(item), value: count, valueText: formatCount(count, "basket") }));
  const scopeText = isGrouped ? `, in the ${pluralize(groupNoun)} where it is in a selected row` : "";
  const explanation = `The baskets that held each product, with or without its partners${scopeText}.`;
  return renderBarChart("sellers", "Best sellers in the selection", explanation, entries);
}

function renderValueChart(rows) {
  const rankedRows = rows.filter((row) => isKnown(row.numbers.value)).sort((a, b) => b.numbers.value - a.numbers.value);
  const entries = uniqueBy(rankedRows, (row) => row.groupKey + getItemsetKey(row.items))
    .slice(0, MAX_BARS)
    .map((row) => ({
      label: formatRowWithGroup(row),
      value: row.numbers.value,
      valueText: formatValue(row.numbers.value),
    }));
  return renderBarChart("worth", "Worth the most", getStoredMeasure("value").description, entries);
}

function renderLengthChart(rows) {
  const entries = [...Map.groupBy(rows, LENGTH_MEASURE.getValue)]
    .sort(([a], [b]) => a - b)
    .map(([itemCount, { length }]) => ({
      label: formatCount(itemCount, "product"),
      value: length,
      valueText: formatCount(length, rowNoun),
    }));
  return (
    entries.length > 1 && renderBarChart("sizes", "How many products in a row", "The selection, by size.", entries)
  );
}

// Plots one point per row. Each axis has `title`, `format`, `getValue` and an optional scale `type`.
function renderScatterPlot(
  id,
  title,
  explanation,
  rows,
  [x, y],
  { maxPointCount = MAX_POINTS, extraDatasets = [] } = {},
) {
  const finiteRows = rows.filter(
    (row) => Number.isFinite(x.getValue(row)) && Number.isFinite(y.getValue(row)) && (!x.type || x.getValue(row) > 0),
  );
  if (finiteRows.length < 2) return null;
  // Reversed, so that the top-ranked rows are drawn last and stay visible.
  const visibleRows = finiteRows.slice(0, maxPointCount).reverse();
  const canvas = createElement("canvas", { role: "img", ariaLabel: `${title}. The table has the same rows.` });
  const hint = createElement("span", { className: "quiet on-screen" }, "Point at a dot to read it.");
  const caption = createElement("p", { className: "reading" }, hint);
  const toAxisOptions = ({ title: text, format, type = "linear" }) => ({
    type,
    title: { display: true, text },
    ticks: { callback: (value) => format(value), maxTicksLimit: narrowScreen.matches ? 4 : 7, maxRotation: 0 },
  });
  const dataset = {
    data: visibleRows.map((row) => ({ x: x.getValue(row), y: y.getValue(row) })),
    backgroundColor: visibleRows.map((row) => `${getColorBin(row).color}b0`),
    borderWidth: 0,
    pointRadius: 3.5,
    pointHitRadius: 6,
    pointHoverRadius: 8,
  };
  scatterConfigs.push({
    canvas,
    type: "scatter",
    data: { datasets: [dataset, ...extraDatasets] },
    options: {
      animation: false,
      maintainAspectRatio: false,
      devicePixelRatio: 2,
      scales: { x: toAxisOptions(x), y: toAxisOptions(y) },
      plugins: { legend: { display: false }, tooltip: { enabled: false } },
      onHover: (_, [point]) =>
        point?.datasetIndex === 0 && caption.replaceChildren(renderFindingInline([visibleRows[point.index]])),
    },
  });
  const scopeText =
    visibleRows.length < finiteRows.length
      ? ` These are the strongest ${formatInteger(visibleRows.length)} of ${formatInteger(finiteRows.length)}.`
      : "";
  return renderPanel(
    id,
    title,
    explanation + scopeText,
    createElement("div", { className: "plot" }, canvas),
    renderLegend(visibleRows),
    caption,
  );
}

function renderConfidencePlot(rows) {
  const x = {
    title: "Baskets with both sides",
    format: formatSignificant,
    getValue: (row) => row.count,
    type: "logarithmic",
  };
  const y = { title: "How often it holds", format: formatPercent, getValue: (row) => row.confidence };
  const explanation = `Each dot is a ${rowNoun}. Further right, it rests on more baskets. Higher up, it holds more often.`;
  return renderScatterPlot("scatter", "How common, and how dependable", explanation, rows, [x, y]);
}

// In a grouped result the table repeats a finding for each group, so its summary across the groups goes above it.
function renderGroupSummary(rows, selectedItems) {
  if (!isGrouped || !selectedItems.length) return getElement("group-summary").replaceChildren();
  const selectedRow = findSelectedRow(rows, selectedItems);
  const panels = [selectedRow && renderRowAcrossGroups(selectedRow), renderPartnerChart(rows, selectedItems)];
  getElement("group-summary").replaceChildren(...panels.filter(Boolean));
}

function renderCharts(rows, selectedItems) {
  for (const { canvas } of scatterConfigs) Chart.getChart(canvas).destroy();
  scatterConfigs = [];
  const panels = [
    ...(isComparison ? [renderChangeChart(rows, 1), renderChangeChart(rows, -1), renderChangePlot(rows)] : []),
    isGrouped && !findSelectedRow(rows, selectedItems) && renderGroupComparison(rows),
    (!isGrouped && selectedItems.length > 0 && renderPartnerChart(rows, selectedItems)) ||
      renderFrequentItemChart(rows),
    renderValueChart(rows),
    !isComparison && renderConfidencePlot(rows),
    renderLengthChart(rows),
  ];
  getElement("charts").replaceChildren(...panels.filter(Boolean));
  for (const { canvas, ...config } of scatterConfigs) new Chart(canvas, config);
}

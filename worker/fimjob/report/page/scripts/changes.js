// The parts of the page that only a comparison has: a `score` result, or a job with `baseline`.

const TRENDS = ["new", "stronger", "stable", "weaker", "gone"];
const MAX_CHANGE_BARS = 12;

// Renders a toggle button for each trend, with its number of rows under all the other filters.
function renderTrendCounts(selection) {
  if (!hasColumn("trend")) return;
  const otherFilters = new URLSearchParams(selection);
  otherFilters.delete("trend");
  const rowsByTrend = Map.groupBy(filterRows(otherFilters), (row) => row.trend);
  const renderButton = (trend) => {
    const isSelected = selection.get("trend") === trend;
    const onclick = () => updateSelection({ trend: isSelected ? [] : [trend] });
    const count = createElement("b", {}, formatInteger(rowsByTrend.get(trend)?.length ?? 0));
    return createElement(
      "button",
      { id: `trend-${trend}`, className: trend, ariaPressed: isSelected, onclick },
      count,
      ` ${trend}`,
    );
  };
  getElement("trends").replaceChildren(...TRENDS.map(renderButton));
}

function renderChangeChart(rows, changeSign) {
  const findings = groupIntoFindings(rows.filter((row) => row.changeSign === changeSign)).slice(0, MAX_CHANGE_BARS);
  const entries = findings.map(([row]) => ({
    label: formatRowWithGroup(row),
    value: Math.abs(row.countChange),
    valueText: `${formatPercent(row.referenceRate || 0)} → ${formatPercent(row.rate || 0)} (${formatSignedInteger(row.countChange)})`,
    color: getColorBin(row).color,
  }));
  const [id, title, verb] =
    changeSign > 0 ? ["rises", "What rose most", "gained"] : ["falls", "What fell most", "lost"];
  return renderBarChart(
    id,
    title,
    `“${rateText}” ${referenceText} and now. A bar stands for the baskets ${verb}.`,
    entries,
  );
}

// Plots every row, so that no change is omitted. A rate is undefined where the antecedent is absent, and is drawn as 0.
function renderChangePlot(rows) {
  if (!hasColumn(referencePrefix + rateKey)) return null;
  const axes = [
    { ...getStoredMeasure(referencePrefix + rateKey), getValue: (row) => row.referenceRate || 0 },
    { ...getStoredMeasure(rateKey), getValue: (row) => row.rate || 0 },
  ];
  const maxRate = rows.reduce((max, row) => Math.max(max, axes[0].getValue(row)), 0);
  const diagonal = {
    data: [0, maxRate].map((rate) => ({ x: rate, y: rate })),
    showLine: true,
    pointRadius: 0,
    pointHitRadius: 0,
    borderColor: NEUTRAL_COLOR,
    borderWidth: 1,
  };
  const explanation = `Each dot is a ${rowNoun}. Above the line it has risen, and below the line it has fallen.`;
  const title = metadata.baseline ? "The baseline and now" : "Before and now";
  return renderScatterPlot("change", title, explanation, rows, axes, {
    maxPointCount: Infinity,
    extraDatasets: [diagonal],
  });
}

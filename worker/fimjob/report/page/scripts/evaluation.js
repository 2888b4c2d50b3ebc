// The page of an `evaluate` result, which compares the recommendation methods on each metric.

const METHODS = {
  rules: { label: "These rules", color: DEFAULT_COLOR },
  popular: { label: "Best sellers", color: "#98a2ae" },
};
const METRICS = [
  ["hit_rate", "Hits", formatPercent, "The share of cases in which a hidden product was among the recommendations."],
  ["mrr", "Position of the hit", formatNumber, "1 if the hit always came first, 0.5 if second, and 0 without any hit."],
  ["coverage", "Coverage", formatPercent, "The share of cases that got any recommendation."],
];

function describeEvaluation(rows) {
  const { rules, popular } = Object.fromEntries(rows.map((row) => [row.method, row]));
  if (!rules || !popular) return "";
  return `In ${formatCount(rules.cases, "case")}, the rules recommended a hidden product ${formatPercent(rules.hit_rate)} of the time. Recommending the best sellers did so ${formatPercent(popular.hit_rate)} of the time.`;
}

function renderMetricChart([key, title, format, description]) {
  const toBar = (row) => renderBar({ ...METHODS[row.method], fraction: row[key], valueText: format(row[key]) });
  return renderPanel(key, title, description, pageData.methods.map(toBar));
}

getElement("intro").textContent =
  "In each case some of what a customer bought was hidden, and each method recommended products from the rest.";
document
  .querySelector("main")
  .replaceChildren(
    createElement("p", { className: "lead" }, describeEvaluation(pageData.methods)),
    createElement("div", { className: "panels metrics" }, METRICS.map(renderMetricChart)),
    getElement("details"),
  );
document.body.dataset.shown = location.hash;

// Each measure's title, description and number format, shared by the table, the filters and the glossary.

const formatValue = allRows.some((row) => row.numbers.value % 1) ? formatTwoDecimals : formatInteger;
// A user-supplied column may hold identifiers, which must not be rounded.
const formatUnrounded = (value) => (isKnown(value) ? String(value) : "–");

// A column that the job named by position has no name to show.
const getColumnNoun = (column, fallback) => (typeof column === "string" ? formatColumnName(column) : fallback);
const valueNoun = getColumnNoun(metadata.valueColumn, "value");
const distinctNoun = getColumnNoun(metadata.distinctColumn, "customer");
const groupNouns = metadata.groups.map(({ name }) => formatColumnName(name));
const referenceText = metadata.baseline ? "in the baseline" : "before";
const rateText = rateKey === "confidence" ? "How often" : "Share of all";

// Each entry is [title, format, description, whether the value depends on the direction].
const STORED_MEASURES = {
  count: [
    "Baskets",
    formatInteger,
    hasWindow
      ? "How many baskets with the first side were followed by the second."
      : "How many baskets held all the products of the row.",
  ],
  support: ["Share of all", formatPercent, "The row's baskets, out of all baskets."],
  confidence: [
    "How often",
    formatPercent,
    `Of the baskets with the first side, the share that ${hasWindow ? "was followed by" : "also had"} the second.`,
  ],
  reverse_confidence: [
    "The other way",
    formatPercent,
    hasWindow
      ? "Of the baskets that the second side followed, the share that had the first."
      : "Of the baskets with the second side, the share that also had the first.",
  ],
  lift: [
    "Against all baskets",
    formatRatio,
    "2× means that the second side comes twice as often with the first as it does with baskets in general. Large baskets alone can cause that, so it is no proof of a link.",
  ],
  lift_low: [
    "At least, against all baskets",
    formatRatio,
    "A careful estimate of “Against all baskets”: the lower end of the range in which it lies, with 95% confidence.",
  ],
  expected_count: [
    "Baskets by chance",
    formatNumber,
    "How many baskets would hold both sides if they had nothing to do with each other.",
  ],
  adjusted_lift: [
    "Against chance",
    formatRatio,
    "1× is what chance would give if the sides had nothing to do with each other. 2× is twice as often, and 0.5× half as often: those products tend to be bought apart.",
  ],
  adjusted_leverage: [
    "Share beyond chance",
    formatPercent,
    "The baskets beyond what chance would give, out of all baskets.",
  ],
  change: [
    "Change",
    formatRatio,
    `“${rateText}” now, divided by what it was ${referenceText}. 2× means that it doubled, and 0.5× that it halved.`,
  ],
  log_change_p: [
    "Change by chance, as a power of 10",
    formatNumber,
    "The probability that chance gives so large a change: −6 is one in a million.",
  ],
  trend: [
    "Trend",
    (trend) => capitalize(trend ?? "–"),
    `New: in no basket ${referenceText}. Gone: in no basket now. Stronger or weaker: changed by more than chance explains. Stable: chance could explain the difference.`,
  ],
  value: [
    "Worth",
    formatValue,
    `The sum of ${valueNoun} on these products' lines, in the baskets that held them all. Rows share baskets, so do not add them up.`,
  ],
  distinct: [
    capitalize(pluralize(distinctNoun)),
    formatInteger,
    `How many different ${pluralize(distinctNoun)} the row's baskets came from. A low number means that a few account for the whole row.`,
  ],
  rank: ["Rank", formatInteger, "1 for the best partner of the first product."],
  antecedent_support: [
    "Share with the first side",
    formatPercent,
    "The baskets with the first side, out of all baskets.",
  ],
  consequent_support: [
    "Share with the second side",
    formatPercent,
    "The baskets with the second side, out of all baskets.",
  ],
  h_confidence: [
    "The weaker direction",
    formatPercent,
    "How often one side comes with the other, in the direction in which that is rarer.",
  ],
  kulczynski: [
    "Both directions",
    formatPercent,
    "How often one side comes with the other, as the mean of both directions.",
  ],
  cosine: ["Closeness", formatNumber, "From 0 for never together to 1 for never apart."],
  jaccard: ["Overlap", formatPercent, "Of the baskets with either side, the share that had both."],
  imbalance: ["Imbalance", formatNumber, "0 if both sides sell equally often, and near 1 if one sells far more."],
  leverage: [
    "Extra share",
    formatPercent,
    "The baskets beyond what the rate among all baskets would give, out of all baskets.",
  ],
  conviction: [
    "Conviction",
    formatNumber,
    "How many times more exceptions the rate among all baskets would give. ∞ means no exception.",
    true,
  ],
  certainty: [
    "Certainty",
    formatNumber,
    "How far the first side lifts the second towards always. 0 is not at all, and 1 is always.",
    true,
  ],
  zhangs_metric: [
    "Zhang's metric",
    formatNumber,
    "From −1 for never together, through 0 for the usual rate, to 1.",
    true,
  ],
  phi: ["Correlation", formatNumber, "From −1 for opposites, through 0 for the usual rate, to 1 for never apart."],
  odds_ratio: ["Odds ratio", formatNumber, "The odds of one side with the other, over its odds without."],
  chi_squared: ["Chi-squared", formatNumber, "The higher, the further the row lies from the rate among all baskets."],
  fisher_p: [
    "Fisher's p",
    formatNumber,
    "The probability of so extreme a count if all baskets were alike. It does not allow for their sizes.",
  ],
  log_fisher_p: [
    "Fisher's p, as a power of 10",
    formatNumber,
    "−6 is one in a million. It assumes that all baskets are alike, and does not allow for their sizes.",
  ],
};

// A prefixed column has no `description`, because one glossary entry explains them all.
function getStoredMeasure(key) {
  const getValue = key === "trend" ? (row) => row.trend : (row) => row.numbers[key];
  const [, prefix, baseKey] = key.match(/^(mined|baseline)_(.+)/s) ?? [];
  if (prefix) {
    const { title, format } = getStoredMeasure(baseKey);
    return { key, term: key, title: `${title}, ${prefix === "mined" ? "before" : "baseline"}`, format, getValue };
  }
  if (!Object.hasOwn(STORED_MEASURES, key)) {
    return { key, term: key, title: capitalize(formatColumnName(key)), format: formatUnrounded, getValue };
  }
  const [title, format, description, isDirected] = STORED_MEASURES[key];
  const note = isDirected && metadata.kind === "pairs" ? " It is measured from the rarer product." : "";
  return { key, term: key, title, format, description: description + note, getValue };
}

// Measures derived from the counts. Each is included if it is not a stored column and is known for some row.
const DERIVED_MEASURES = [
  { ...getStoredMeasure("confidence"), getValue: (row) => row.confidence },
  { ...getStoredMeasure("lift"), getValue: (row) => row.lift },
  { ...getStoredMeasure("adjusted_lift"), getValue: (row) => (isAdjusted ? row.ratio : NaN) },
  { ...getStoredMeasure("change"), getValue: (row) => row.change },
  {
    key: "excessCount",
    title: "Extra baskets",
    format: formatSignedInteger,
    description: `How many more baskets, or fewer, the row has than ${isAdjusted ? "chance" : "the rate among all baskets"} would give.`,
    getValue: (row) => row.excessCount,
  },
  {
    key: "countChange",
    title: "Baskets gained",
    format: formatSignedInteger,
    description: `How many more baskets, or fewer, the row has than its rate ${referenceText} would give. Rises and falls are ranked by it.`,
    getValue: (row) => row.countChange,
  },
].filter((measure) => !hasColumn(measure.key) && allRows.some((row) => isKnown(measure.getValue(row))));

// The table shows as many measures as fit, in this order and then in the result's.
const LEADING_MEASURES = [
  "count",
  ...(isComparison
    ? ["change", "trend", rateKey, referencePrefix + rateKey, `${referencePrefix}count`, "countChange"]
    : []),
  "confidence",
  isAdjusted ? "adjusted_lift" : "lift",
  "value",
  "distinct",
  "excessCount",
];
const getColumnPriority = ({ key }) =>
  LEADING_MEASURES.includes(key) ? LEADING_MEASURES.indexOf(key) : LEADING_MEASURES.length;
const measures = [...metadata.columns.map(getStoredMeasure), ...DERIVED_MEASURES].sort(
  (a, b) => getColumnPriority(a) - getColumnPriority(b),
);

const LENGTH_MEASURE = {
  key: "length",
  title: "Products in the row",
  format: formatInteger,
  getValue: (row) => row.items.length,
};
const hasMultipleLengths = new Set(allRows.map(LENGTH_MEASURE.getValue)).size > 1;

const [NEGATIVE_COLOR, NEUTRAL_COLOR] = ["#c2571a", "#98a2ae"];
// The bins are fixed, so that an outlier does not change the color of other rows. A row that passed the job's
// significance test differs from chance, so such a result has no neutral bin.
const RATIO_BINS = [
  { upperBound: metadata.isSignificant ? 1 : 0.8, color: NEGATIVE_COLOR, label: "less often than chance" },
  { upperBound: metadata.isSignificant ? 1 : 1.25, color: NEUTRAL_COLOR, label: "near chance" },
  { upperBound: 2, color: "#62b0dd", label: "up to 2× chance" },
  { upperBound: 5, color: DEFAULT_COLOR, label: "2× to 5×" },
  { upperBound: Infinity, color: "#3a1d73", label: "5× or more" },
];
// Indexed by `changeSign` + 1.
const CHANGE_BINS = [
  { color: NEGATIVE_COLOR, label: "fell" },
  { color: NEUTRAL_COLOR, label: hasColumn("trend") ? "stable" : "unchanged" },
  { color: DEFAULT_COLOR, label: "rose" },
];
const DEFAULT_BIN = { color: "#4f7396" };

function getColorBin(row) {
  if (isComparison) return CHANGE_BINS[row.changeSign + 1];
  return (isAdjusted && RATIO_BINS.find((bin) => row.ratio < bin.upperBound)) || DEFAULT_BIN;
}

function renderLegend(rows) {
  const usedBins = new Set(rows.map(getColorBin));
  const renderEntry = ({ color, label }) =>
    createElement("span", {}, createElement("span", { className: "swatch", style: `background: ${color}` }), label);
  const entries = [...RATIO_BINS, ...CHANGE_BINS].filter((bin) => usedBins.has(bin)).map(renderEntry);
  return createElement("p", { className: "legend" }, entries);
}

// Formats rows as sentences. Each `describe` function returns children for `createElement`.

const MAX_ITEM_NAMES = 12;

const rowNoun = { itemsets: "combination", pairs: "pair", rules: "rule" }[metadata.kind];
const formatGroup = (row) => groupNouns.map((noun, index) => `${noun} ${row.group[index]}`).join(", ");
const formatItems = (items) => items.map((item) => item.name).join(" + ");
const formatRow = (row) => (row.antecedent ? [row.antecedent, row.consequent] : row.sides).map(formatItems).join(" → ");
const formatRowWithGroup = (row) => (isGrouped ? `${formatRow(row)} (${row.group.join(", ")})` : formatRow(row));

// Formats `metadata.window`, which is a number of baskets or a duration such as "14d".
function formatWindow() {
  if (metadata.window === 1) return "in the next basket";
  if (typeof metadata.window === "number") return `in the next ${formatCount(metadata.window, "basket")}`;
  const unit = { m: "minute", h: "hour", d: "day" }[metadata.window.at(-1)];
  return `within ${parseFloat(metadata.window)} ${parseFloat(metadata.window) === 1 ? unit : pluralize(unit)}`;
}

// Joins `items`, with `lastSeparator` before the last. Items beyond MAX_ITEM_NAMES are replaced by their number.
function renderItemList(
  items,
  renderItem = (item) => createElement("b", {}, item.name),
  lastSeparator = " and ",
  separator = ", ",
) {
  const nodes = items.slice(0, MAX_ITEM_NAMES).map(renderItem);
  if (items.length > MAX_ITEM_NAMES) nodes.push(`${formatInteger(items.length - MAX_ITEM_NAMES)} more`);
  return nodes.map((node, index) => [index === 0 ? "" : index === nodes.length - 1 ? lastSeparator : separator, node]);
}

const renderPlainItemList = (items) => renderItemList(items, (item) => item.name);

function describeCounts({ count, items, antecedent, consequent, antecedentCount, basketCount, confidence, support }) {
  const countText = count ? formatInteger(count) : "none";
  const confidenceText = count && antecedentCount ? ` (${formatPercent(confidence)})` : "";
  const subject = antecedent && [
    `Of the ${antecedentCount ? formatCount(antecedentCount, "basket") : "baskets"} with `,
    renderItemList(antecedent),
  ];
  if (hasWindow) {
    const verb = count > 1 ? "were" : "was";
    return [
      subject,
      `, ${countText} ${verb} followed by `,
      renderItemList(consequent),
      ` ${formatWindow()}${confidenceText}.`,
    ];
  }
  if (antecedentCount) {
    return [subject, `, ${countText}${confidenceText}${count ? " also" : ""} had `, renderItemList(consequent), "."];
  }
  const basketText = basketCount
    ? `${countText} of ${formatCount(basketCount, "basket")} (${formatPercent(support)})`
    : formatCount(count, "basket");
  return [
    renderItemList(items),
    items.length === 1 ? " was in " : " were together in ",
    count ? basketText : "no basket",
    ".",
  ];
}

function describeReverse({ antecedent, consequent, antecedentCount, confidence, trend }) {
  if (!isKnown(confidence)) return "";
  const basketText = antecedentCount ? formatCount(antecedentCount, "basket") : "baskets";
  return [
    `The other way, ${formatPercent(confidence)} of the ${basketText} with `,
    renderPlainItemList(antecedent),
    " had ",
    renderPlainItemList(consequent),
    trend ? ` (${trend}).` : ".",
  ];
}

const formatExpectedCount = (count) => (count < 1 ? "less than one" : `about ${formatInteger(count)}`);

// Compares `row` with the job's null model if the result stores it, and else with the consequent's overall support.
function describeExpectation(row) {
  if (isKnown(row.expectedCount)) {
    const subject = metadata.adjustFor === "none" ? "Chance" : "In baskets of these sizes, chance";
    return [`${subject} alone would give ${formatExpectedCount(row.expectedCount)}. `, describeRatio(row)];
  }
  // A count of 0 makes every ratio 0, which does not determine the expected count.
  if (!isKnown(row.independentCount) || isAdjusted) {
    return metadata.minExpected ? `At least ${formatSignificant(metadata.minExpected)} would be expected.` : "";
  }
  const consequentSupport = row.consequentCount / row.basketCount;
  const subject =
    consequentSupport && row.antecedentCount
      ? [
          `Among all baskets${isGrouped ? " there" : ""}, ${formatPercent(consequentSupport)} ${hasWindow ? "were followed by" : "had"} `,
          renderPlainItemList(row.consequent),
          ", which",
        ]
      : "The rate among all baskets";
  return [subject, ` would give ${formatExpectedCount(row.independentCount)}. `, describeRatio(row)];
}

function describeRatio({ count, ratio, excessCount }) {
  if (!count) return "";
  if (Math.abs(ratio - 1) < 0.05 && !metadata.isSignificant) return "That is much the same.";
  const ratioText =
    ratio < 2
      ? `${formatPercent(Math.abs(ratio - 1))} ${ratio < 1 ? "less" : "more"} often`
      : `${formatFactor(ratio)} times as often`;
  const difference = Math.round(Math.abs(excessCount));
  const differenceText = difference ? `: ${formatCount(difference, ratio < 1 ? "fewer basket" : "extra basket")}` : "";
  return `${hasWindow ? "It follows" : "They come together"} ${ratioText}${differenceText}.`;
}

function describeAggregates({ numbers: { value, distinct } }) {
  return [
    isKnown(value) && `In these baskets, their ${valueNoun} came to ${formatValue(value)}. `,
    distinct > 0 && `The baskets came from ${formatCount(distinct, distinctNoun)}.`,
  ];
}

function describeChange({ count, referenceCount, rate, referenceRate, countChange, changeSign }) {
  if (!isComparison) return "";
  const hasRates = isKnown(rate) && isKnown(referenceRate);
  const referenceCountText = `${referenceCount ? formatCount(referenceCount, "basket") : "no basket"} ${referenceText}`;
  const rateSuffix = referenceCount && isKnown(referenceRate) ? ` (${formatPercent(referenceRate)})` : "";
  if (changeSign && !referenceCount) return `It is new: it was in ${referenceCountText}.`;
  if (changeSign && !count) return `It is gone: it was in ${referenceCountText}${rateSuffix}.`;
  if (!changeSign || !hasRates) return `It was in ${referenceCountText}${rateSuffix}.`;
  const difference = Math.round(Math.abs(countChange));
  const differenceText = difference
    ? `: ${formatCount(difference, changeSign > 0 ? "more basket" : "fewer basket")} than at that rate`
    : "";
  return `It ${changeSign > 0 ? "rose" : "fell"} from ${formatPercent(referenceRate)} ${referenceText} to ${formatPercent(rate)}${differenceText}.`;
}

// Returns the paragraphs about a finding, starting with its counts.
function describeFinding([row, reverse]) {
  const paragraphs = [
    describeCounts(row),
    isComparison ? describeChange(row) : describeExpectation(row),
    reverse && describeReverse(reverse),
    describeAggregates(row),
  ];
  return paragraphs.filter((paragraph) => [paragraph].flat(Infinity).some(Boolean));
}

// The badge states only what the job tested: the trend in a comparison, and else the significance.
function renderBadge(row) {
  if (isComparison) {
    return row.trend && createElement("span", { className: `badge ${row.trend}` }, capitalize(row.trend));
  }
  if (!metadata.isSignificant) return null;
  const [className, text] = metadata.isSolid
    ? ["badge solid", "Solid: too strong to be chance"]
    : ["badge likely", "Likely, but may be luck"];
  return createElement("span", { className }, text);
}

function renderFindingInline(finding) {
  const paragraphs = describeFinding(finding).map((paragraph) => [paragraph, " "]);
  return createElement("span", {}, isGrouped && `In ${formatGroup(finding[0])}: `, paragraphs, renderBadge(finding[0]));
}

// Parses the embedded result into `allRows`, and derives each row's contingency counts from its stored measures.

const { parts, metadata } = pageData;
const hasColumn = (column) => metadata.columns.includes(column);
const isGrouped = metadata.groups.length > 0;
const hasWindow = metadata.window !== null;
// Whether the result stores a measure under the job's null model. Only then may the page compare a row with chance.
const isAdjusted = ["expected_count", "adjusted_lift", "adjusted_leverage"].some(hasColumn);
// The prefix of the columns that the current measures are compared with, if any.
const referencePrefix = ["baseline_", "mined_"].find((prefix) => hasColumn(`${prefix}count`));
const isComparison = referencePrefix !== undefined;

const uniqueBy = (elements, getKey) => [...Map.groupBy(elements, getKey).values()].map(([first]) => first);
const findFinite = (...values) => values.find(Number.isFinite) ?? NaN;

// Items are interned, so they can be compared by identity.
const itemsByValue = new Map();

function internItem([value, label = value]) {
  if (!itemsByValue.has(value)) {
    itemsByValue.set(value, { id: itemsByValue.size, value, label, name: label, maxCount: 0 });
  }
  return itemsByValue.get(value);
}

// `stored` keeps the exact text of a decimal for the export, and `numbers` is for arithmetic.
const allRows = parts.flatMap((part) => {
  const items = part.items.map(internItem);
  return part.rows.map(([group, sideIndices, values]) => {
    const sides = sideIndices.map((side) => side.map((index) => items[index]));
    const mapValues = (convert) =>
      Object.fromEntries(metadata.columns.map((name, index) => [name, convert(values[index])]));
    const [stored, numbers] = [mapValues((value) => value), mapValues((value) => Number(value ?? NaN))];
    return { group, groupKey: JSON.stringify(group), sides, items: sides.flat(), numbers, stored, trend: stored.trend };
  });
});

// Append the value to the `name` of items whose `label` is not unique.
for (const items of Map.groupBy(itemsByValue.values(), (item) => item.label).values()) {
  if (items.length > 1) for (const item of items) item.name = `${item.label} (${item.value})`;
}

const getItemsetKey = (items) =>
  items
    .map((item) => item.id)
    .sort()
    .join();
const isSameItemset = (side, items) => side?.length === items.length && items.every((item) => side.includes(item));

// Itemset counts by group, recovered from the rows and the summary. The empty itemset's count is the basket count.
// With a window, a consequent is counted in the windows instead of the baskets, so it has a map of its own.
const itemsetCounts = new Map();
const consequentCounts = hasWindow ? new Map() : itemsetCounts;
const getItemsetCount = (row, items, counts = itemsetCounts) =>
  (items && counts.get(row.groupKey + getItemsetKey(items))) ?? NaN;

function recordCount(groupKey, items, count, counts = itemsetCounts) {
  if (Number.isFinite(count) && count > 0) counts.set(groupKey + getItemsetKey(items), Math.round(count));
}

function recordRowCounts({ groupKey, sides: [antecedent, consequent], numbers }) {
  const basketCount = numbers.count / numbers.support;
  recordCount(groupKey, [], basketCount);
  if (!consequent) return recordCount(groupKey, antecedent, numbers.count);
  recordCount(
    groupKey,
    antecedent,
    findFinite(numbers.count / numbers.confidence, numbers.antecedent_support * basketCount),
  );
  const consequentCount = findFinite(
    numbers.count / numbers.reverse_confidence,
    numbers.consequent_support * basketCount,
    (numbers.confidence * basketCount) / numbers.lift,
  );
  recordCount(groupKey, consequent, consequentCount, consequentCounts);
}

// The summary's counts apply only if every row was counted in all the baskets.
if (!isGrouped && !hasWindow && !metadata.baseline) {
  recordCount("[]", [], metadata.baskets);
  for (const [[value], count] of metadata.topItems) {
    if (itemsByValue.has(value)) recordCount("[]", [itemsByValue.get(value)], count);
  }
}
allRows.forEach(recordRowCounts);

// Returns [antecedent, consequent], or []. A 2-itemset with known item counts has its rarer item as the antecedent,
// except in a comparison, where its `change` is that of its support.
function getDirectedSides(row) {
  if (row.sides.length === 2) return row.sides;
  if (row.items.length !== 2 || isComparison) return [];
  const [first, second] = row.items.map((item) => getItemsetCount(row, [item]));
  if (!first || !second) return [];
  return (first <= second ? row.items : row.items.toReversed()).map((item) => [item]);
}

// Adds the contingency counts and the measures derived from them to `row`. Unknown values are NaN.
// `ratio` and `excessCount` are relative to the job's null model if `isAdjusted`, and else to `independentCount`.
function addDerivedMeasures(row, [antecedent, consequent]) {
  const { numbers } = row;
  const { count } = numbers;
  const [basketCount, antecedentCount] = [getItemsetCount(row, []), getItemsetCount(row, antecedent)];
  const consequentCount = getItemsetCount(row, consequent, consequentCounts);
  const independentCount = findFinite(
    count / numbers.lift,
    count - numbers.leverage * basketCount,
    (antecedentCount * consequentCount) / basketCount,
  );
  const expectedCount = findFinite(
    numbers.expected_count,
    count / numbers.adjusted_lift,
    count - numbers.adjusted_leverage * basketCount,
  );
  const lift = findFinite(numbers.lift, count / independentCount);
  return Object.assign(row, {
    antecedent,
    consequent,
    count,
    basketCount,
    antecedentCount,
    consequentCount,
    independentCount,
    expectedCount,
    lift,
    support: findFinite(numbers.support, count / basketCount),
    confidence: findFinite(numbers.confidence, count / antecedentCount),
    ratio: isAdjusted ? findFinite(numbers.adjusted_lift, count / expectedCount) : lift,
    excessCount: count - (isAdjusted ? expectedCount : independentCount),
  });
}

// A comparison is about change, so it does not separate negative from positive associations.
const isNegative = (row) => !isComparison && row.ratio < 1;

// The measure whose change a comparison describes.
const rateKey = metadata.kind !== "itemsets" && hasColumn(`${referencePrefix}confidence`) ? "confidence" : "support";

// Adds the compared rates to `row`, and `countChange`: its count less the count that the reference rate predicts.
function addChangeMeasures(row) {
  const getReference = (key) => row.numbers[referencePrefix + key];
  const [rate, referenceRate] = [row[rateKey], getReference(rateKey)];
  const predictedCount = findFinite(
    referenceRate * (rateKey === "confidence" ? row.antecedentCount : row.basketCount),
    getReference("support") * row.basketCount,
    getReference("count"),
  );
  const [countChange, change] = [row.count - predictedCount, row.numbers.change ?? rate / referenceRate];
  // Without a stored `trend` the change was not tested, and its sign is that of the counts.
  const changeSign =
    { new: 1, stronger: 1, stable: 0, weaker: -1, gone: -1 }[row.trend] ?? Math.sign(Math.round(countChange));
  Object.assign(row, { rate, referenceRate, referenceCount: getReference("count"), countChange, change, changeSign });
}

for (const row of allRows) {
  addDerivedMeasures(row, getDirectedSides(row));
  if (isComparison) addChangeMeasures(row);
  for (const item of row.items) item.maxCount = Math.max(item.maxCount, getItemsetCount(row, [item]) || row.count);
}

// Returns a copy of `row` with its sides swapped, and with `confidence` and the sides' supports to match.
function reverseRow(row) {
  const swapDirection = (values) => ({
    ...values,
    confidence: findFinite(values.reverse_confidence, row.count / row.consequentCount),
    reverse_confidence: row.confidence,
    antecedent_support: values.consequent_support ?? row.consequentCount / row.basketCount,
    consequent_support: values.antecedent_support ?? row.antecedentCount / row.basketCount,
  });
  const copy = {
    ...row,
    sides: row.sides.toReversed(),
    numbers: swapDirection(row.numbers),
    stored: swapDirection(row.stored),
  };
  return addDerivedMeasures(copy, [row.consequent, row.antecedent]);
}

// Returns `row`, reversed if its consequent is `antecedent`. With a window, the reverse describes other baskets.
const orientRow = (row, antecedent) =>
  !hasWindow && isSameItemset(row.consequent, antecedent) ? reverseRow(row) : row;

// Merges each rule with its reverse. A finding is a [row] or a [row, reverse] array, at the position of its first row.
// With a window, the reverse describes other baskets. A scored rule may occur several times, and is merged once each.
function groupIntoFindings(rows) {
  if (metadata.kind !== "rules" || hasWindow) return rows.map((row) => [row]);
  const unmatchedByKey = new Map();
  return rows.flatMap((row) => {
    const [antecedentKey, consequentKey] = row.sideKeys;
    const match = unmatchedByKey.get(`${row.groupKey}${consequentKey};${antecedentKey}`)?.shift();
    match?.push(row);
    if (match) return [];
    const [key, finding] = [`${row.groupKey}${antecedentKey};${consequentKey}`, [row]];
    if (!unmatchedByKey.has(key)) unmatchedByKey.set(key, []);
    unmatchedByKey.get(key).push(finding);
    return [finding];
  });
}

// The number of baskets by which `row` deviates, so that a high ratio on a low count does not rank first.
function computeStrength(row) {
  const deviation = isComparison ? row.countChange : findFinite(row.excessCount, row.count - row.independentCount);
  return Number.isNaN(deviation) ? -1 : Math.round(Math.abs(deviation) * 1e6);
}

for (const row of allRows)
  Object.assign(row, { sideKeys: row.sides.map(getItemsetKey), strength: computeStrength(row) });
allRows.sort(
  (a, b) =>
    !a.changeSign - !b.changeSign || b.strength - a.strength || b.count - a.count || b.confidence - a.confidence || 0,
);

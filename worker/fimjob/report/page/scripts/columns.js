// The table's columns: their content, their minimum widths, which of them fit, and the row order that they define.
// Each has a `key`, a `title`, `getValue` for a row's sort key, and `render` for a finding's cell content.

const CELL_PADDING_PIXELS = 14;
const MAX_NARROW_MEASURES = 3;
const MAX_WORD_PIXELS = 200;

const SIDE_TITLES =
  metadata.kind === "itemsets" ? ["Products"] : ["Baskets with", hasWindow ? "Followed by" : "Also had"];
const SIDE_KEYS = { itemsets: ["items"], pairs: ["item_a", "item_b"], rules: ["antecedent", "consequent"] }[
  metadata.kind
];
// A directed 2-itemset lists its antecedent first.
const getSide = (row, index) =>
  metadata.kind === "itemsets" && row.antecedent ? [...row.antecedent, ...row.consequent] : row.sides[index];

const textContext = new OffscreenCanvas(0, 0).getContext("2d");

// Returns the width in pixels that `texts` need to wrap only between words, up to MAX_WORD_PIXELS.
function measureLongestWord(texts, font = "14px") {
  textContext.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const words = [...new Set(texts.flatMap((text) => text.split(" ")))];
  return Math.min(
    MAX_WORD_PIXELS,
    Math.ceil(words.reduce((max, word) => Math.max(max, textContext.measureText(word).width), 0)),
  );
}

const computeColumnWidth = (title, texts) =>
  Math.max(measureLongestWord([title], "bold 14px"), measureLongestWord(texts)) + CELL_PADDING_PIXELS;

// Includes the arrow before a side.
const itemColumnWidth =
  computeColumnWidth(
    SIDE_TITLES[0],
    [...itemsByValue.values()].map((item) => item.name),
  ) + 18;

const groupColumns = metadata.groups.map(({ name }, index) => ({
  key: name,
  title: capitalize(groupNouns[index]),
  getValue: (row) => row.group[index],
  render: ([row]) => row.group[index],
  minWidth: computeColumnWidth(
    capitalize(groupNouns[index]),
    allRows.map((row) => row.group[index]),
  ),
}));

function renderSide([row, reverse], index) {
  const arrow = index > 0 && createElement("span", { className: "arrow" }, reverse ? "⇄" : "→");
  return createElement(
    "span",
    { className: "side" },
    arrow,
    createElement("span", {}, renderItemButtons(getSide(row, index))),
  );
}

const sideColumns = SIDE_TITLES.map((title, index) => ({
  key: SIDE_KEYS[index],
  title,
  getValue: (row) => formatItems(getSide(row, index)),
  render: (finding) => renderSide(finding, index),
  minWidth: Math.max(170, itemColumnWidth),
  widthGrow: 2.5,
}));

// On a narrow screen, this replaces the group and side columns.
const combinedColumn = {
  ...sideColumns[0],
  title: SIDE_TITLES.join(" → "),
  render: (finding) => [
    isGrouped && createElement("small", {}, formatGroup(finding[0])),
    sideColumns.map(({ render }) => render(finding)),
  ],
  minWidth: Math.max(120, itemColumnWidth),
  widthGrow: 8,
};

// The widest formatted number is an extreme one, or the one nearest to 0.
function findWidestValues(measure) {
  if (measure.key === "trend") return TRENDS;
  const values = Float64Array.from(allRows.map(measure.getValue).filter(Number.isFinite)).sort();
  return [values[0], values.at(-1), values.findLast((value) => value < 0), values.find((value) => value > 0)];
}

// A cell has a second line if the reverse rule's value differs.
const measureColumns = measures.map((measure) => ({
  ...measure,
  isMeasure: true,
  minWidth: computeColumnWidth(measure.title, findWidestValues(measure).map(measure.format)),
  render(finding) {
    const [text, reverseText = text] = finding.map((row) => measure.format(measure.getValue(row)));
    // The count is a button, so that a row can be expanded with the keyboard.
    const ariaLabel = `${formatCount(finding[0].count, "basket")}: read as a sentence`;
    if (measure.key === "count") return createElement("button", { className: "count", ariaLabel }, text);
    return [text, reverseText !== text && createElement("small", {}, `← ${reverseText}`)];
  },
}));

const allColumns = [...groupColumns, ...sideColumns, ...measureColumns];

const isDescendingByDefault = ({ key, isMeasure }) =>
  Boolean(isMeasure) && key !== "trend" && !metadata.lowestFirst.includes(key);

// Returns the sort `column`, which is undefined for the default order, and `isDescending`.
function getSortOrder(selection) {
  const column = allColumns.find(({ key }) => key === (selection.get("sort") ?? metadata.order?.column));
  if (!selection.has("sort")) return { column, isDescending: metadata.order?.descending };
  return { column, isDescending: column && isDescendingByDefault(column) !== selection.has("reverse") };
}

function sortRows(rows, { column, isDescending }) {
  // By default rows keep their ranking, but positive associations precede negative ones.
  if (!column) return rows.toSorted((a, b) => isNegative(a) - isNegative(b));
  const compareValues = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b || 0);
  // Unknown values sort last in both directions.
  const compareEntries = ([a], [b]) =>
    isKnown(b) - isKnown(a) || (isDescending ? compareValues(b, a) : compareValues(a, b));
  return rows
    .map((row) => [column.getValue(row), row])
    .sort(compareEntries)
    .map(([, row]) => row);
}

// Returns the leading columns that fit `availableWidth`. The count and `sortColumn` are always among them.
function selectVisibleColumns(availableWidth, sortColumn) {
  const textColumns = narrowScreen.matches ? [combinedColumn] : [...groupColumns, ...sideColumns];
  const requiredColumns = new Set([measureColumns[0], sortColumn?.isMeasure ? sortColumn : measureColumns[0]]);
  const selected = new Set(requiredColumns);
  let usedWidth = sumBy([...textColumns, ...requiredColumns], (column) => column.minWidth);
  for (const column of measureColumns.filter((candidate) => !requiredColumns.has(candidate))) {
    usedWidth += column.minWidth;
    if (usedWidth > availableWidth || (narrowScreen.matches && selected.size === MAX_NARROW_MEASURES)) break;
    selected.add(column);
  }
  return [...textColumns, ...measureColumns.filter((column) => selected.has(column))];
}

// The page's state: its filters and its sort order. It is stored in the URL fragment, so that history, reloads and
// bookmarks preserve it.

const filterableMeasures = [...(hasMultipleLengths ? [LENGTH_MEASURE] : []), ...measures].filter(
  ({ key }) => key !== "trend",
);
const groupParameters = metadata.groups.map((_, index) => `group${index}`);

const readSelection = () => new URLSearchParams(location.hash.slice(1));
const getSelectedItems = (selection, key) => selection.getAll(key).flatMap((value) => itemsByValue.get(value) ?? []);

// Sets each parameter in `changes` to its array of values. The browser fires `hashchange` asynchronously, so this
// renders the page itself: the next event must already see the new state.
function updateSelection(changes, { replacesHistoryEntry = false } = {}) {
  const selection = readSelection();
  for (const [key, values] of Object.entries(changes)) {
    selection.delete(key);
    for (const value of values) if (value !== "") selection.append(key, value);
  }
  if (replacesHistoryEntry) location.replace(new URL(`#${selection}`, location.href));
  else location.hash = selection;
  dispatchEvent(new HashChangeEvent("hashchange"));
}

// Renders a button that applies `changes` to the selection. The click must not reach a table row that it has replaced.
function renderSelectionButton(text, className, changes) {
  const onclick = (event) => {
    event.stopPropagation();
    updateSelection(changes);
  };
  return createElement("button", { className, onclick }, text);
}

const renderItemButton = (item, className = "product") =>
  renderSelectionButton(item.name, className, { with: [item.value] });

// The style sheet puts a plus sign inside each later button, so that it does not wrap onto a line of its own.
const renderItemButtons = (items) => renderItemList(items, (item) => renderItemButton(item), " ", " ");

// Returns the bound and its display text, or null if `text` is not a number. A fraction is entered as 80, 80% or 0.8:
// without a percent sign, a number below 1 is the fraction itself, as on the command line.
function parseBound(text, measure) {
  const number = parseFloat(text?.replace(",", "."));
  if (Number.isNaN(number)) return null;
  if (measure.format !== formatPercent) return { bound: number, boundText: `${number}` };
  // Rounding to 15 digits removes the floating-point error of the scaling.
  const round = (value) => Number(value.toPrecision(15));
  if (Math.abs(number) >= 1 || !number || text.includes("%"))
    return { bound: round(number / 100), boundText: `${number}%` };
  return { bound: number, boundText: `${round(number * 100)}% (for ${number}%, type the % sign)` };
}

// Returns a {description, predicate} object for each filter in `selection`.
function buildFilters(selection) {
  const side = metadata.kind === "rules" ? selection.get("side") : null;
  const sideText = { 0: " in the basket", 1: hasWindow ? " as what followed" : " as what it also had" }[side] ?? "";
  const filters = [];
  const addFilter = (description, predicate) => filters.push({ description, predicate });
  for (const item of getSelectedItems(selection, "with")) {
    addFilter(`with ${item.name}${sideText}`, (row) => (sideText ? row.sides[side] : row.items).includes(item));
  }
  for (const item of getSelectedItems(selection, "without")) {
    addFilter(`without ${item.name}`, (row) => !row.items.includes(item));
  }
  groupParameters.forEach((key, index) => {
    const values = selection.getAll(key);
    if (values.length)
      addFilter(`${groupNouns[index]} ${values.join(" or ")}`, (row) => values.includes(row.group[index]));
  });
  const trend = selection.get("trend");
  if (trend) addFilter(trend, (row) => row.trend === trend);
  for (const measure of filterableMeasures) {
    for (const [boundType, relation, compare] of [
      ["min", "at least", (a, b) => a >= b],
      ["max", "at most", (a, b) => a <= b],
    ]) {
      const parsed = parseBound(selection.get(`${boundType}.${measure.key}`), measure);
      if (parsed)
        addFilter(`“${measure.title}” ${relation} ${parsed.boundText}`, (row) =>
          compare(measure.getValue(row), parsed.bound),
        );
    }
  }
  return filters;
}

// Pairs are undirected, so they are oriented with the first selected item as the antecedent. Rules keep their sides,
// and so do the rows of a comparison, whose `change` and `trend` were computed in the stored direction.
function filterRows(selection) {
  const antecedent = getSelectedItems(selection, "with").slice(0, 1);
  const filters = buildFilters(selection);
  const rows = metadata.kind === "rules" || isComparison ? allRows : allRows.map((row) => orientRow(row, antecedent));
  return rows.filter((row) => filters.every(({ predicate }) => predicate(row)));
}

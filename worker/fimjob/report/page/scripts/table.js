// The table, which has one row per finding. Tabulator only lays out and paginates: the order is part of the selection.
// It parses a formatter's string result as HTML, so every formatter here returns an element.

const MAX_PRINTED_ROWS = 50;
const MAX_PRINTED_MEASURES = 7;

function toTabulatorColumn(column, index, sortOrder) {
  const isSorted = column.key === sortOrder.column?.key;
  const reversesOrder = isSorted && sortOrder.isDescending === isDescendingByDefault(column);
  const onclick = () => updateSelection({ sort: [column.key], reverse: reversesOrder ? ["1"] : [] });
  const renderHeader = () => {
    const [symbol, ariaLabel] = sortOrder.isDescending ? [" ▼", "descending"] : [" ▲", "ascending"];
    const marker = isSorted && createElement("span", { role: "img", ariaLabel }, symbol);
    return createElement(
      "button",
      { id: `sort-${column.key}`, title: column.description ?? "", onclick },
      column.title,
      marker,
    );
  };
  return {
    field: `column${index}`,
    titleFormatter: renderHeader,
    formatter: (cell) => createElement("span", {}, column.render(cell.getData().finding)),
    cssClass: column.isMeasure ? "number" : "text",
    widthGrow: column.widthGrow ?? 1,
    minWidth: column.minWidth,
  };
}

// Expands a table row to its sentences and the values of `hiddenMeasures`, or collapses it.
function toggleRowDetails(tableRow, hiddenMeasures) {
  const details = tableRow.getElement().querySelector(".sentence");
  if (details) return details.remove();
  const { finding } = tableRow.getData();
  const renderMeasure = ({ title, format, getValue }) =>
    createElement("small", {}, `${title}: ${format(getValue(finding[0]))}`);
  const content = [
    renderFindingInline(finding),
    hiddenMeasures.map(renderMeasure),
    isGrouped && renderGroupButton(finding[0]),
  ];
  tableRow.getElement().append(createElement("p", { className: "sentence", role: "status" }, content));
}

// Print media has no pagination or scrolling, so it gets a static table of the first MAX_PRINTED_ROWS findings.
function renderPrintTable(findings) {
  const columns = [...groupColumns, ...sideColumns, ...measureColumns.slice(0, MAX_PRINTED_MEASURES)];
  const renderTableRow = (tag, renderCell) =>
    createElement(
      "tr",
      {},
      columns.map((column) => createElement(tag, { className: column.isMeasure ? "number" : "" }, renderCell(column))),
    );
  const printed = findings.slice(0, MAX_PRINTED_ROWS);
  const scopeText =
    printed.length < findings.length && `The first ${printed.length} of ${formatCount(findings.length, "row")}`;
  getElement("printed").replaceChildren(
    createElement("caption", {}, scopeText),
    createElement(
      "thead",
      {},
      renderTableRow("th", (column) => column.title),
    ),
    createElement(
      "tbody",
      {},
      printed.map((finding) => renderTableRow("td", (column) => column.render(finding))),
    ),
  );
}

function describeTable(findings, hasHiddenMeasures) {
  const mergedCount = findings.filter(([, reverse]) => reverse).length;
  const countText = formatCount(findings.length + mergedCount, rowNoun);
  return [
    mergedCount
      ? `${countText} in ${formatCount(findings.length, "row")}: ⇄ joins a rule and its reverse, whose numbers follow ←.`
      : `${countText}.`,
    `Choose a row to read it as a sentence${hasHiddenMeasures ? " with its other numbers" : ""}, or a product to see its partners.`,
  ].join(" ");
}

// Returns a function that shows `findings` in the table.
async function createTable() {
  const container = getElement("table");
  const table = new Tabulator(container, {
    columnDefaults: { resizable: false, headerSort: false },
    layout: "fitColumns",
    renderVertical: "basic",
    keybindings: false,
    pagination: true,
    paginationSize: narrowScreen.matches ? 8 : 15,
    paginationButtonCount: 3,
    paginationCounter: (pageSize, firstRow, _page, rowCount) =>
      `${formatInteger(Math.min(firstRow, rowCount))}–${formatInteger(Math.min(firstRow + pageSize - 1, rowCount))} of ${formatCount(rowCount, "row")}`,
  });
  await new Promise((resolve) => table.on("tableBuilt", resolve));
  let [hiddenMeasures, layoutKey] = [[], ""];
  table.on("rowClick", (_, tableRow) => toggleRowDetails(tableRow, hiddenMeasures));
  // Tabulator replaces or disables the page button that was activated, which drops the keyboard focus.
  container.addEventListener("click", ({ target }) => {
    const hasLostFocus = target.matches(".tabulator-page") && (!target.isConnected || target.disabled);
    if (hasLostFocus) container.querySelector(".tabulator-page.active").focus();
  });
  const sortSelect = getElement("sort");
  sortSelect.append(...allColumns.map(({ title, key }) => new Option(title, key)));
  sortSelect.onchange = () => updateSelection({ sort: [sortSelect.value], reverse: [] });

  return (findings, sortOrder) => {
    getElement("rows").hidden = !findings.length;
    if (!findings.length) return;
    const columns = selectVisibleColumns(container.clientWidth, sortOrder.column);
    const previousLayoutKey = layoutKey;
    layoutKey = JSON.stringify([container.clientWidth, sortOrder.column?.key, sortOrder.isDescending]);
    if (layoutKey !== previousLayoutKey) {
      table.clearData();
      table.setColumns(columns.map((column, index) => toTabulatorColumn(column, index, sortOrder)));
    }
    table.setData(findings.map((finding) => ({ finding })));
    hiddenMeasures = measureColumns.filter((column) => !columns.includes(column));
    sortSelect.value = sortOrder.column?.key ?? "ranking";
    getElement("table-scope").textContent = describeTable(findings, hiddenMeasures.length > 0);
    renderPrintTable(findings);
  };
}

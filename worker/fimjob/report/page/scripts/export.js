// Exports rows as delimited text, escaping strings that a spreadsheet would parse as a formula or a number.

const FORMULA_PATTERN = new RegExp(`^${metadata.formula}`);
// Codes such as 007, 3-4 and 12E3, which a spreadsheet would convert to a number or a date.
const NUMERIC_TEXT_PATTERN = /^[^\p{L}]*\d(?:e[+-]?\d)?[^\p{L}]*$/iu;
const EXACT_INTEGER_PATTERN = /^-?\d{1,15}$/;

const quoteField = (text) => `"${text.replaceAll('"', '""')}"`;
const formatTextField = (text) =>
  quoteField(FORMULA_PATTERN.test(text) || (text.length < 64 && NUMERIC_TEXT_PATTERN.test(text)) ? `'${text}` : text);
const formatCodeField = (text, isInteger) =>
  isInteger && EXACT_INTEGER_PATTERN.test(text) ? text : formatTextField(text);
const joinListField = (texts) =>
  texts.length === 1 ? texts[0] : texts.map((text) => (/[,"]/.test(text) ? quoteField(text) : text)).join(", ");

function formatMeasureField(measure, row) {
  const value = hasColumn(measure.key) ? row.stored[measure.key] : measure.getValue(row);
  return isKnown(value) ? String(value).replace("Infinity", "inf") : "";
}

function getExportColumns() {
  const hasLabels = [...itemsByValue.values()].some((item) => item.label !== item.value);
  const formatHeading = (title, term) => (term ? `${title} (${term})` : title);
  const joinItems = (row, index, property) => joinListField(getSide(row, index).map((item) => item[property]));
  const createCodeFormatter = (index) => (row) =>
    formatCodeField(joinItems(row, index, "value"), metadata.integerItems);
  const createLabelFormatter = (index) => (row) => formatTextField(joinItems(row, index, "label"));
  return [
    ...metadata.groups.map(({ name, integer }, index) => [name, (row) => formatCodeField(row.group[index], integer)]),
    ...SIDE_TITLES.map((title, index) => [
      formatHeading(title, metadata.kind !== "pairs" && SIDE_KEYS[index]),
      (hasLabels ? createLabelFormatter : createCodeFormatter)(index),
    ]),
    ...(hasLabels ? SIDE_TITLES.map((title, index) => [`${title}: code`, createCodeFormatter(index)]) : []),
    ...measures.map((measure) => [
      formatHeading(measure.title, measure.term),
      (row) => formatMeasureField(measure, row),
    ]),
  ];
}

function serializeRows(rows, separator) {
  const columns = getExportColumns();
  const records = [
    columns.map(([title]) => formatTextField(title)),
    ...rows.map((row) => columns.map(([, formatField]) => formatField(row))),
  ];
  return records.map((cells) => `${cells.join(separator)}\r\n`).join("");
}

function bindExportButtons(getSortedRows) {
  const showStatus = (text) => (getElement("exported").textContent = text);
  getElement("save").onclick = () => {
    // Excel reads a file as UTF-8 only if it starts with a byte-order mark.
    const href = URL.createObjectURL(new Blob(["\ufeff", serializeRows(getSortedRows(), ",")], { type: "text/csv" }));
    createElement("a", { href, download: `${document.title}.csv` }).click();
    showStatus(`Saved ${formatCount(getSortedRows().length, rowNoun)}.`);
  };
  getElement("copy").onclick = async () => {
    try {
      await navigator.clipboard.writeText(serializeRows(getSortedRows(), "\t"));
      showStatus(`Copied ${formatCount(getSortedRows().length, rowNoun)}.`);
    } catch {
      showStatus("The browser did not allow copying. Save as CSV instead.");
    }
  };
}

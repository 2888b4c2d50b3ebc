// Formats numbers and column names for display.

const isKnown = (value) => value !== null && value !== undefined && !Number.isNaN(value);

function createFormatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (isKnown(value) ? format(value) : "–");
}

const formatInteger = createFormatter({ maximumFractionDigits: 0 });
const formatSignedInteger = createFormatter({ maximumFractionDigits: 0, signDisplay: "exceptZero" });
const formatOneDecimal = createFormatter({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const formatTwoDecimals = createFormatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const formatSignificant = createFormatter({ maximumSignificantDigits: 3 });
const formatScientific = createFormatter({ maximumSignificantDigits: 2, notation: "scientific" });
const formatRoundedPercent = createFormatter({ style: "percent", maximumSignificantDigits: 2 });
const formatTruncatedPercent = createFormatter({ style: "percent", maximumFractionDigits: 1, roundingMode: "trunc" });

const formatNumber = (value) => (value && Math.abs(value) < 1e-4 ? formatScientific : formatSignificant)(value);
// Truncate above 99%, so that only a value of 1 is formatted as 100%.
const formatPercent = (value) => (value > 0.99 ? formatTruncatedPercent : formatRoundedPercent)(value);
const formatFactor = (value) => (value < 2 ? formatTwoDecimals : value < 100 ? formatOneDecimal : formatInteger)(value);
const formatRatio = (value) => formatFactor(value) + (Number.isFinite(value) ? "×" : "");

const capitalize = (text) => text.replace(/^./u, (letter) => letter.toUpperCase());
const pluralize = (noun) =>
  `${noun
    .replace(/(?<=[^aeiou])y$/, "ie")
    .replace(/(ss|x|ch|sh)$/, "$1e")
    .replace(/s$/, "")}s`;
const formatCount = (count, noun) => `${formatInteger(count)} ${count === 1 ? noun : pluralize(noun)}`;

// Converts a column name to a noun: "household_id" and "HouseholdID" both become "household".
const formatColumnName = (name) =>
  name
    .replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")
    .replaceAll("_", " ")
    .toLowerCase()
    .replace(/(?<=\S) id$/, "");

const collator = new Intl.Collator("en", { numeric: true });

// The filter form. Each control writes to the selection and is updated from it, so the two stay consistent.

const tokenize = (text) =>
  text
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .match(/[\p{L}\p{N}]+/gu) ?? [];
const UNSPACED_SCRIPTS = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;

// Matches by token prefix, so "ham" does not match "champagne". Exact token and exact name matches score higher.
function createSearchScorer(inputText) {
  const queryTokens = tokenize(inputText);
  const matchesToken = (token, queryToken) =>
    UNSPACED_SCRIPTS.test(queryToken) ? token.includes(queryToken) : token.startsWith(queryToken);
  return ({ text, tokens }) => {
    const matches = queryTokens.length
      ? queryTokens.every((queryToken) => tokens.some((token) => matchesToken(token, queryToken)))
      : text.includes(inputText.trim());
    return matches
      ? 1 +
          queryTokens.every((queryToken) => tokens.includes(queryToken)) +
          (text.toLowerCase() === inputText.trim().toLowerCase())
      : 0;
  };
}

// Creates a searchable multi-select. Option ids are indices, because Tom Select uses them as keys of a plain object.
function createPicker(id, choices, placeholder) {
  const options = choices.map(({ value, name }, index) => ({
    id: `${index}`,
    value,
    text: name,
    tokens: tokenize(`${name} ${value}`),
  }));
  const ids = new Map(options.map((option) => [option.value, option.id]));
  const renderNoResults = () =>
    createElement(
      "div",
      { className: "no-results" },
      "No such name on this page. For numbers, use “Filter by numbers”.",
    );
  const control = new TomSelect(getElement(id), {
    options,
    placeholder,
    valueField: "id",
    plugins: ["remove_button"],
    highlight: false,
    hidePlaceholder: true,
    closeAfterSelect: true,
    openOnFocus: false,
    refreshThrottle: 0,
    score: createSearchScorer,
    render: { no_results: renderNoResults },
    onItemAdd: () => control.setTextboxValue(""),
    onChange: (selectedIds) => updateSelection({ [id]: selectedIds.map((index) => options[index].value) }),
    onType: selectCommaSeparatedItems,
  });
  control.control.addEventListener("click", () => control.refreshOptions(true));

  // "Coffee, Toast" selects two items, unless it is a prefix of one item's name.
  function selectCommaSeparatedItems(inputText) {
    const [head, ...rest] = inputText.toLowerCase().split(",");
    const exactMatch = rest.length && options.find(({ text }) => text.toLowerCase() === head.trim());
    if (!exactMatch || options.some(({ text }) => text.toLowerCase().startsWith(inputText.toLowerCase()))) return;
    const remaining = rest.join(",").trim();
    control.addItem(exactMatch.id);
    control.setTextboxValue(remaining);
    control.refreshOptions(remaining !== "");
    selectCommaSeparatedItems(remaining);
  }

  return (selection) => {
    const selectedIds = selection.getAll(id).flatMap((value) => ids.get(value) ?? []);
    if (selectedIds.join() === control.items.join()) return;
    control.clear(true);
    for (const index of selectedIds) control.addItem(index, true);
  };
}

// Applies every keystroke at once. Applying a value on blur would move the page under the click that caused the blur.
function bindInput(input, key) {
  // The keystrokes of one edit share a history entry.
  let isEditing = false;
  input.onblur = () => (isEditing = false);
  input.oninput = () => {
    updateSelection({ [key]: [input.value] }, { replacesHistoryEntry: isEditing });
    isEditing = true;
  };
  return (selection) => {
    // An assignment would discard incomplete text such as "0." from a number input.
    if (input.value !== (selection.get(key) ?? "")) input.value = selection.get(key) ?? "";
  };
}

function createGroupPicker(noun, index) {
  const id = groupParameters[index];
  const list = createElement("select", { id, multiple: true });
  getElement("pickers").append(
    createElement("div", { className: "picker" }, createElement("label", { htmlFor: id }, capitalize(noun)), list),
  );
  const values = [...new Set(allRows.map((row) => row.group[index]))].sort(collator.compare);
  return createPicker(
    id,
    values.map((value) => ({ value, name: value })),
    "All",
  );
}

function createRangeInputs(measure) {
  const isPercent = measure.format === formatPercent;
  const title = measure.title + (isPercent ? ", in %" : "");
  // A number input does not accept a percent sign.
  const typeProperties = isPercent ? { type: "text" } : { type: "number", step: "any" };
  const inputs = Object.entries({ min: "at least", max: "at most" }).map(([boundType, placeholder]) =>
    createElement("input", {
      name: `${boundType}.${measure.key}`,
      placeholder,
      ariaLabel: `${title}, ${placeholder}`,
      ...typeProperties,
    }),
  );
  getElement("ranges").append(createElement("fieldset", {}, createElement("legend", {}, title), inputs));
  return inputs.map((input) => bindInput(input, input.name));
}

function createControls() {
  const choices = [...itemsByValue.values()].sort((a, b) => b.maxCount - a.maxCount);
  const setters = [
    createPicker("with", choices, "Type or choose a product"),
    createPicker("without", choices, "Type or choose a product"),
    bindInput(getElement("side"), "side"),
    ...groupNouns.map(createGroupPicker),
    ...filterableMeasures.flatMap(createRangeInputs),
  ];
  if (hasWindow) getElement("side").options[2].text = "what followed";
  getElement("controls").onsubmit = (event) => event.preventDefault();
  getElement("clear").onclick = () => {
    const filterKeys = [...readSelection().keys()].filter((key) => key !== "sort" && key !== "reverse");
    updateSelection(Object.fromEntries(filterKeys.map((key) => [key, []])));
    getElement("with").tomselect.focus();
  };
  return (selection) => {
    for (const set of setters) set(selection);
    getElement("side-picker").hidden = metadata.kind !== "rules" || !selection.has("with");
  };
}

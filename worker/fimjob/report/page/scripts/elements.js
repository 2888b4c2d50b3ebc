// DOM building blocks. User-supplied strings become text nodes, and are never parsed as HTML.

const DEFAULT_COLOR = "#2166b5";
const narrowScreen = matchMedia("screen and (max-width: 700px)");

const getElement = (id) => document.getElementById(id);
const pageData = JSON.parse(getElement("data").textContent);

// `children` may be nested arrays. Falsy children are skipped.
function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

function renderPanel(id, title, explanation, ...content) {
  const heading = [createElement("h2", {}, title), createElement("p", { className: "quiet" }, explanation)];
  return createElement("section", { id, className: "panel" }, heading, content);
}

// Renders a labelled bar that fills `fraction` of its track. Bars are HTML elements, so that long labels wrap.
function renderBar({ label, valueText, fraction, color = DEFAULT_COLOR, note }) {
  const style = `width: ${100 * fraction || 0}%; background: ${color}`;
  return createElement(
    "div",
    { className: "bar" },
    createElement(
      "div",
      { className: "caption" },
      createElement("span", {}, label),
      createElement("span", {}, valueText),
    ),
    createElement("div", { className: "track" }, createElement("div", { className: "fill", style })),
    note && createElement("small", {}, note),
  );
}

// Each of `entries` has the options of `renderBar`, with a `value` in place of `fraction`. Returns false if empty.
function renderBarChart(id, title, explanation, entries) {
  const maxValue = Math.max(...entries.map(({ value }) => value || 0));
  const bars = entries.map((entry) => renderBar({ ...entry, fraction: entry.value / maxValue }));
  return bars.length > 0 && renderPanel(id, title, explanation, createElement("div", { className: "bars" }, bars));
}

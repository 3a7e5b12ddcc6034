// Creates elements. Strings become text nodes, so names from a replay are never parsed as markup.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

const getElement = (id) => document.getElementById(id);

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Returns the SVG path of a Symbol's outline, which is a unit disc if it has no vertices.
function formatOutline(outline) {
  return outline?.length ? `M${outline.join("L")}Z` : "M-1 0A1 1 0 0 0 1 0A1 1 0 0 0-1 0Z";
}

function createSymbol(outline, color) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG_NAMESPACE, tag));
  svg.setAttribute("viewBox", "-1.4 -1.4 2.8 2.8");
  svg.setAttribute("class", "symbol");
  path.setAttribute("d", formatOutline(outline));
  path.setAttribute("fill", color);
  svg.append(path);
  return svg;
}

const formatNumber = (value) => String(Number(value.toPrecision(Math.abs(value) < 1000 ? 3 : 7)));
const formatIdentifier = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

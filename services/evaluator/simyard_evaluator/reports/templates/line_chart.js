// Shows a line chart's values at the pointer, at a touch, or at the point that arrow keys select.
// Each row of a series is [x, y, xText, valueText, detailText], with x and y in percent of the plot.
const TOOLTIP_GAP_PIXELS = 12;

function appendElement(parent, tagName, properties = {}, style = {}) {
  const element = Object.assign(document.createElement(tagName), properties);
  Object.assign(element.style, style);
  return parent.appendChild(element);
}

function findNearestRow(rows, x) {
  return rows.reduce((best, row) => (Math.abs(row[0] - x) < Math.abs(best[0] - x) ? row : best));
}

function addTooltip(plot) {
  const allSeries = JSON.parse(plot.querySelector("script").textContent);
  const measuredRows = allSeries.filter((series) => !series.isReference).flatMap((series) => series.rows);
  // The cursor stops at each x for which some series has a point.
  const stops = [...new Map(measuredRows.map((row) => [row[0], row])).values()].sort((a, b) => a[0] - b[0]);
  if (!stops.length) return;
  const tooltip = appendElement(plot, "div", { className: "tooltip", role: "status" });
  let stopIndex = stops.length - 1;

  function hideValues() {
    tooltip.replaceChildren();
    for (const element of plot.querySelectorAll(".cursor, .cursor-point")) element.remove();
  }

  function showValues(index) {
    hideValues();
    stopIndex = Math.max(0, Math.min(index, stops.length - 1));
    const [cursorX, , cursorText] = stops[stopIndex];
    appendElement(plot, "span", { className: "cursor" }, { left: `${cursorX}%` });
    const content = appendElement(tooltip, "div", { textContent: cursorText });
    for (const { name, color, isReference, rows } of allSeries) {
      const [x, y, xText, valueText, detailText] = findNearestRow(rows, cursorX);
      const entry = appendElement(content, "div", { textContent: name && `${name}: ` }, { borderColor: color });
      appendElement(entry, "b", { textContent: valueText });
      if (isReference) continue;
      const details = [x === cursorX ? "" : `at ${xText}`, detailText].filter(Boolean);
      if (details.length) appendElement(entry, "small", { textContent: details.join(", ") });
      appendElement(plot, "span", { className: "cursor-point" }, { left: `${x}%`, top: `${y}%`, background: color });
    }
    // The tooltip is beside the cursor, on the side with more room, and within the window.
    const { left: plotLeft, width: plotWidth } = plot.getBoundingClientRect();
    const offset = cursorX < 50 ? TOOLTIP_GAP_PIXELS : -TOOLTIP_GAP_PIXELS - tooltip.offsetWidth;
    const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - TOOLTIP_GAP_PIXELS;
    const left = Math.max(TOOLTIP_GAP_PIXELS, Math.min(plotLeft + (plotWidth * cursorX) / 100 + offset, maxLeft));
    tooltip.style.left = `${left - plotLeft}px`;
  }

  function showValuesAtPointer(event) {
    const { left, width } = plot.getBoundingClientRect();
    showValues(stops.indexOf(findNearestRow(stops, (100 * (event.clientX - left)) / width)));
  }

  plot.addEventListener("pointerdown", showValuesAtPointer);
  plot.addEventListener("pointermove", showValuesAtPointer);
  plot.addEventListener("pointerleave", (event) => {
    // A lifted finger also leaves, and its values stay until the chart loses the focus.
    if (event.pointerType === "touch") plot.focus({ preventScroll: true });
    else hideValues();
  });
  plot.addEventListener("focus", () => showValues(stopIndex));
  plot.addEventListener("blur", hideValues);
  plot.addEventListener("keydown", (event) => {
    const stride = event.shiftKey ? 10 : 1;
    const indices = { ArrowLeft: stopIndex - stride, ArrowRight: stopIndex + stride, Home: 0, End: stops.length };
    if (event.key === "Escape") hideValues();
    if (!(event.key in indices) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    showValues(indices[event.key]);
  });
}

document.querySelectorAll(".plot").forEach(addTooltip);

// Draw the weight diagram and the histogram with plotly.js.
const library = document.createElement("script");
library.textContent = await decompress("plotly").text();
document.head.append(library);

const [BLUE, ORANGE, GREY] = ["#0072B2", "#E69F00", "#C4C4C4"]; // Okabe and Ito's colour-blind-safe palette.
const MAX_DIAGRAM_ROWS = 25;
const MAX_LABEL_LENGTH = 22;
const PLOT_CONFIG = { displayModeBar: false, responsive: true };
const FONT = { family: "system-ui, sans-serif", size: 12, color: "#222" };

// plotly.js interprets tags in labels.
function formatLabel(name) {
  const text = name.length > MAX_LABEL_LENGTH ? `${name.slice(0, MAX_LABEL_LENGTH - 9)}…${name.slice(-8)}` : name;
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

// Return, for each column that `subsets` use, its weight in each subset, the largest total magnitude first.
function tabulateWeights(subsets, output) {
  const rows = new Map();
  subsets.forEach((subset, position) => {
    const values = getWeights(subset, output);
    getColumns(subset).forEach((column, index) => {
      if (!rows.has(column)) rows.set(column, { column, magnitude: 0, cells: Array(subsets.length).fill(null) });
      rows.get(column).cells[position] = values ? values[index + 1] : 0;
      rows.get(column).magnitude += weights.length ? Math.abs(rows.get(column).cells[position]) : 1;
    });
  });
  return [...rows.values()].sort((left, right) => right.magnitude - left.magnitude).slice(0, MAX_DIAGRAM_ROWS);
}

function drawWeights(subsets, output) {
  const rows = tabulateWeights(subsets, output);
  const hasWeights = weights.length > 0;
  const limit = Math.max(...rows.flatMap(({ cells }) => cells.map(Math.abs)), 0) || 1;
  const labels = rows.map(({ column }) => formatLabel(columns[column].name));
  const trace = {
    type: "heatmap", z: rows.map(({ cells }) => cells), x0: 1, ygap: 2, zmin: -limit, zmax: limit,
    colorscale: [[0, "#A85F00"], [0.3, ORANGE], [0.5, hasWeights ? "#DDD" : BLUE], [0.7, "#56B4E9"], [1, "#004C7A"]],
    showscale: hasWeights, colorbar: { thickness: 10, outlinewidth: 0, ypad: 0 }, hoverongaps: false,
    hovertemplate: `Subset %{x}, %{y}${hasWeights ? ": %{z:.3g}" : ""}<extra></extra>`,
  };
  const axis = { fixedrange: true, showgrid: false, zeroline: false, ticks: "", ticklabelstandoff: 3 };
  const layout = {
    font: FONT, height: 70 + 15 * Math.max(rows.length, 6),
    margin: { t: 4, r: 10, b: 42, l: 14 + 7 * Math.min(MAX_LABEL_LENGTH, Math.max(2, ...labels.map((label) => label.length))) },
    xaxis: { ...axis, title: { text: "Listed subsets, best first" }, dtick: subsets.length > 15 ? 10 : 1 },
    yaxis: { ...axis, autorange: "reversed", tickvals: [...labels.keys()], ticktext: labels },
  };
  return Plotly.react("weights", [trace], layout, PLOT_CONFIG);
}

function drawHistogram(matches) {
  const { edges, centres, counts } = metadata.histogram; // Best first.
  const matchCounts = counts.map(() => 0);
  let bin = 0;
  for (const subset of matches) {
    while (bin + 1 < edges.length && scores[subset] < edges[bin]) bin++;
    matchCounts[bin]++;
  }
  const x = centres.map(toDisplay);
  const maxExponent = Math.log10(Math.max(...counts)) + 0.2;
  const traces = [["All subsets", counts, GREY], [metadata.holdsAll ? "Matching" : "Matching on this page", matchCounts, BLUE]].map(([name, y, color]) => (
    { type: "bar", name, x, y, marker: { color }, hovertemplate: "%{y:,.0f}" }
  ));
  const layout = {
    font: FONT, height: 230, margin: { t: 24, r: 4, b: 42, l: 52 }, barmode: "overlay", bargap: 0.1,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { fixedrange: true, zeroline: false, title: { text: formatLabel(metric.title) }, ticksuffix: metric.unit },
    yaxis: {
      fixedrange: true, type: "log", range: [-0.4, maxExponent], dtick: Math.ceil(maxExponent / 7),
      exponentformat: maxExponent > 9 ? "power" : "B", title: { text: "Subsets" },
    },
  };
  return Plotly.react("histogram", traces, layout, PLOT_CONFIG);
}

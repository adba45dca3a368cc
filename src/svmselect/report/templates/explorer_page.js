// Connect the controls to the tables and plots. Names enter the page only as text nodes.
const MAX_LISTED_SUBSETS = 100;
const MAX_LISTED_FEATURES = 250;
const MAX_LISTED_SUBSTITUTES = 3;
const MAX_LISTED_NAMES = 14;
const states = new Int8Array(features.length);
const costs = features.map(({ cost }) => cost);
const featureRows = new Map();
let matches = [];
let selected;

const formatCount = (count) => count.toLocaleString("en");
const formatScore = (score) => (metric.unit ? `${toDisplay(score).toFixed(1)}%` : toDisplay(score).toPrecision(4));
const formatLoss = (subset, other) => {
  const loss = Math.abs(metric.factor) * (scores[subset] - scores[other]);
  return metric.unit ? loss.toFixed(1) : Number(loss.toPrecision(2));
};
const getOutput = () => getElement("output").selectedIndex;
const getBody = (id) => getElement(id).tBodies[0];

function formatNames(subset) {
  const names = getNames(subset);
  const omittedCount = names.length - MAX_LISTED_NAMES;
  return names.slice(0, MAX_LISTED_NAMES).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
}

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const createRow = (...cells) => createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));

function readFilter() {
  const [maxSize, budget, limit] = ["max-size", "budget", "score-limit"].map((id) => getElement(id).valueAsNumber);
  const minScore = (limit - metric.offset) / metric.factor;
  return {
    states, costs,
    maxSize: Number.isNaN(maxSize) ? Infinity : maxSize,
    budget: Number.isNaN(budget) ? Infinity : budget,
    minScore: Number.isNaN(limit) ? -Infinity : minScore - 1e-12 * Math.abs(minScore),
  };
}

function createFeatureRow(feature) {
  const { name, isFixed } = features[feature];
  const buttons = [["include", "in", 1], ["exclude", "out", -1]].map(([className, text, state]) => {
    const onclick = () => {
      states[feature] = states[feature] === state ? 0 : state;
      update();
    };
    return createElement("button", { className, onclick, disabled: isFixed, ariaLabel: `${className} ${name}` }, text);
  });
  const costInput = createElement("input", { type: "number", min: 0, step: "any", value: costs[feature], ariaLabel: `cost of ${name}` });
  costInput.oninput = () => {
    costs[feature] = Math.max(0, costInput.valueAsNumber || 0);
    update();
  };
  const row = createRow(name, "", costInput, ...buttons);
  ["name", "inclusion", "cost"].forEach((className, index) => row.cells[index].classList.add(className));
  return row;
}

function listFeatures() {
  const text = getElement("feature-search").value.toLowerCase();
  const found = featureOrder.filter((feature) => features[feature].name.toLowerCase().includes(text));
  featureRows.clear();
  for (const feature of found.slice(0, MAX_LISTED_FEATURES)) featureRows.set(feature, createFeatureRow(feature));
  getBody("features").replaceChildren(...featureRows.values());
  const omittedCount = found.length - featureRows.size;
  getElement("feature-note").textContent = omittedCount ? `Search to reach the other ${formatCount(omittedCount)}.` : "";
}

// Without a score limit, the matches include poor subsets, which would hide what the good ones share.
function showInclusion() {
  const countedSubsets = readFilter().minScore > -Infinity ? matches : matches.slice(0, MAX_LISTED_SUBSETS);
  const featureCounts = countFeatures(countedSubsets);
  getElement("inclusion-scope").textContent = `${countedSubsets.length < matches.length ? "best " : ""}${formatCount(countedSubsets.length)}`;
  for (const [feature, row] of featureRows) {
    const percentage = `${Math.round((100 * featureCounts[feature]) / (countedSubsets.length || 1))}%`;
    row.cells[1].textContent = percentage;
    row.cells[1].style.setProperty("--fraction", percentage);
    row.querySelector(".include").ariaPressed = states[feature] > 0 || features[feature].isFixed;
    row.querySelector(".exclude").ariaPressed = states[feature] < 0;
  }
}

function showSubsets(listed) {
  const rows = listed.map((subset) => {
    const button = createElement("button", { value: subset, onclick: () => selectSubset(subset) }, formatNames(subset));
    return createRow(formatScore(scores[subset]), getMembers(subset).length, computeCost(subset, costs), button);
  });
  getBody("subsets").replaceChildren(...rows);
  getElement("match-count").textContent = `${formatCount(matches.length)} of ${formatCount(scores.length)} match`;
  const exactCount = listed.filter((subset) => subset < metadata.exactCount).length;
  const notes = matches.length > listed.length ? [`The best ${listed.length} are listed.`] : [];
  if (!metadata.holdsAll && exactCount < MAX_LISTED_SUBSETS) {
    notes.push(`${exactCount ? `After row ${exactCount}, subsets` : "Subsets"} that this page lacks may match and score better: run the query command.`);
  }
  getElement("list-note").textContent = notes.join(" ");
}

function createSubstituteRow(subset, feature, substitutes) {
  const texts = substitutes
    .filter((substitute) => states[substitute.feature] >= 0)
    .slice(0, MAX_LISTED_SUBSTITUTES)
    .map((substitute) => `${features[substitute.feature].name}\u00a0(${formatLoss(subset, substitute.subset)})`);
  const fallback = subset < metadata.exactCount ? `all lose ${formatLoss(subset, metadata.exactCount - 1)} or more` : "none on this page";
  return createRow(features[feature].name, texts.join(", ") || (metadata.holdsAll ? "none" : fallback));
}

function selectSubset(subset) {
  selected = subset;
  for (const button of getBody("subsets").querySelectorAll("button")) button.ariaPressed = Number(button.value) === subset;
  for (const id of ["equation", "substitutes", "substitute-note"]) getElement(id).hidden = subset === undefined;
  if (subset === undefined) {
    getElement("selected").textContent = "No subset matches.";
    return;
  }
  getElement("selected").textContent = `${formatNames(subset)}: ${metric.label} ${formatScore(scores[subset])}`;
  getElement("equation").textContent = formatEquation(subset, getOutput());
  const rows = [...findSubstitutes(subset)].map(([feature, substitutes]) => createSubstituteRow(subset, feature, substitutes));
  getBody("substitutes").replaceChildren(...rows);
}

function update() {
  const filter = readFilter();
  matches = findMatches(filter);
  const listed = matches.slice(0, MAX_LISTED_SUBSETS);
  showInclusion();
  showSubsets(listed);
  selectSubset(listed[0]);
  const needsCostFile = costs.some((cost, feature) => cost !== features[feature].cost);
  getElement("download-costs").hidden = !needsCostFile;
  getElement("command").textContent = formatQuery(filter, needsCostFile);
  drawHistogram(matches);
  drawWeights(listed, getOutput());
}

function downloadCsv(fileName, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  createElement("a", { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}

function resetFilter() {
  states.fill(0);
  for (const id of ["max-size", "budget", "score-limit", "feature-search"]) getElement(id).value = "";
  listFeatures();
  update();
}

const initialCounts = countFeatures(scores.subarray(0, MAX_LISTED_SUBSETS).keys());
const featureOrder = [...features.keys()].sort((left, right) => initialCounts[right] - initialCounts[left]);
getElement("output").append(...metadata.outputs.map((name) => new Option(name)));
getElement("output").hidden = metadata.outputs.length < 2;
getElement("substitute-note").textContent = `The loss is how much worse the ${metric.label} gets${metric.unit ? ", in points" : ""}.`;
getElement("show-costs").checked = costs.some((cost) => cost !== 1);
getElement("show-costs").onchange = () => document.body.classList.toggle("with-costs", getElement("show-costs").checked);
getElement("show-costs").onchange();
getElement("feature-search").oninput = () => {
  listFeatures();
  showInclusion();
};
for (const id of ["max-size", "budget", "score-limit"]) getElement(id).oninput = update;
getElement("output").onchange = () => {
  selectSubset(selected);
  drawWeights(matches.slice(0, MAX_LISTED_SUBSETS), getOutput());
};
getElement("reset").onclick = resetFilter;
getElement("download").onclick = () => downloadCsv("subsets.csv", formatSubsetsCsv(matches, costs));
getElement("download-costs").onclick = () => downloadCsv("costs.csv", formatCostsCsv(costs));
resetFilter();
getElement("weights").on("plotly_click", ({ points }) => selectSubset(matches[points[0].x - 1]));
document.body.dataset.ready = true;

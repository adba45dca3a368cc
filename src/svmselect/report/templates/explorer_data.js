// Decode the embedded subsets, and query them. A subset is an index, and the best comes first.
const getElement = (id) => document.getElementById(id);
const metadata = JSON.parse(getElement("metadata").textContent);
const { features, columns, metric } = metadata;

function decompress(name) {
  const bytes = Uint8Array.fromBase64(getElement(`data-${name}`).textContent);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

const loadArray = async (name, ArrayType) => new ArrayType(await decompress(name).arrayBuffer());
const scores = await loadArray("scores", Float64Array);
const memberStarts = await loadArray("member_starts", Uint32Array);
const members = await loadArray("members", Uint32Array);
const weightStarts = await loadArray("weight_starts", Uint32Array);
const weights = await loadArray("weights", Float32Array);

const getMembers = (subset) => members.subarray(memberStarts[subset], memberStarts[subset + 1]);
const getNames = (subset) => Array.from(getMembers(subset), (feature) => features[feature].name);
const getColumns = (subset) => [...getMembers(subset)].flatMap((feature) => features[feature].columns).sort((left, right) => left - right);
const toDisplay = (score) => metric.offset + metric.factor * score;
const roundSum = (sum) => Number(sum.toPrecision(12));
const computeCost = (subset, costs) => roundSum(getMembers(subset).reduce((sum, feature) => sum + costs[feature], 0));

// Return the bias, then the weight of each scaled column; or null if the subset was not refitted.
function getWeights(subset, output) {
  const length = (weightStarts[subset + 1] - weightStarts[subset]) / metadata.outputs.length;
  const start = weightStarts[subset] + output * length;
  return length ? weights.subarray(start, start + length) : null;
}

// `states` has 1 for a required feature, -1 for an excluded one, and otherwise 0.
function findMatches({ states, costs, maxSize, budget, minScore }) {
  const requiredCount = states.filter((state) => state > 0).length;
  const matches = [];
  for (let subset = 0; subset < scores.length && scores[subset] >= minScore; subset++) {
    const [start, end] = [memberStarts[subset], memberStarts[subset + 1]];
    let stateSum = 0;
    let cost = 0;
    for (let index = start; index < end; index++) {
      stateSum += states[members[index]];
      cost += costs[members[index]];
    }
    if (stateSum === requiredCount && end - start <= maxSize && cost <= budget * (1 + 1e-9)) matches.push(subset);
  }
  return matches;
}

function countFeatures(subsets) {
  const counts = new Uint32Array(features.length);
  for (const subset of subsets) {
    for (let index = memberStarts[subset]; index < memberStarts[subset + 1]; index++) counts[members[index]]++;
  }
  return counts;
}

// Map each feature of `subset` to the stored subsets that replace it with one other feature, best first.
function findSubstitutes(subset) {
  const own = new Set(getMembers(subset));
  const substitutes = new Map([...own].filter((feature) => !features[feature].isFixed).map((feature) => [feature, []]));
  for (let other = 0; other < scores.length; other++) {
    if (memberStarts[other + 1] - memberStarts[other] !== own.size) continue;
    let addedCount = 0;
    let added;
    for (let index = memberStarts[other]; index < memberStarts[other + 1] && addedCount < 2; index++) {
      if (own.has(members[index])) continue;
      added = members[index];
      addedCount++;
    }
    if (addedCount !== 1) continue;
    const removed = [...own].find((feature) => !getMembers(other).includes(feature));
    substitutes.get(removed).push({ feature: added, subset: other });
  }
  return substitutes;
}

// Write the subset's model in the table's own units. The intercept absorbs the rounding of the coefficients.
function formatEquation(subset, output) {
  const values = getWeights(subset, output);
  if (!values) return metadata.noEquation;
  let intercept = values[0];
  const terms = getColumns(subset).map((column, index) => {
    const { term, factor, centre } = columns[column];
    const coefficient = Number((values[index + 1] * factor).toPrecision(5));
    intercept -= coefficient * centre;
    return `\n  ${coefficient < 0 ? "-" : "+"} ${Math.abs(coefficient)} * ${term}`;
  });
  const scale = Math.max(...values.subarray(1).map(Math.abs)) || 1;
  const decimals = Math.min(100, Math.max(0, 4 - Math.floor(Math.log10(scale))));
  return `${metadata.outputs[output]} = ${Number(intercept.toFixed(decimals))}${terms.join("")}`;
}

const quoteCsv = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
const escapeFormula = (text) => (/^[=+\-@\t\r]/.test(text) ? `'${text}` : text);
const quoteShell = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

function formatSubsetsCsv(subsets, costs) {
  const rows = subsets.map((subset) => {
    const names = getNames(subset);
    return [quoteCsv(escapeFormula(names.join("; "))), names.length, scores[subset], computeCost(subset, costs)];
  });
  return ["features,size,score,cost", ...rows, ""].join("\n");
}

function formatCostsCsv(costs) {
  return ["feature,cost", ...features.map(({ key }, index) => `${quoteCsv(key)},${costs[index]}`), ""].join("\n");
}

function formatQuery({ states, maxSize, budget }, needsCostFile) {
  const words = ["svmselect", "query", "."];
  if (metadata.pair.length) words.push("--classes", metadata.pair.map(quoteCsv).join(","));
  for (const [option, state] of [["--with", 1], ["--without", -1]]) {
    const keys = features.filter((_, index) => states[index] === state).map(({ key }) => quoteCsv(key));
    if (keys.length) words.push(option, keys.join(","));
  }
  if (maxSize < Infinity) words.push("--max-features", String(Math.floor(maxSize)));
  if (needsCostFile) words.push("--costs", "costs.csv");
  if (budget < Infinity) words.push("--budget", String(budget));
  return words.map(quoteShell).join(" ");
}

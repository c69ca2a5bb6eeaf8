// Finds the charts that say nothing new: those that are flat, and those that repeat another up to scale.

import {extent} from './basics.js';

// About a pixel of a chart's height.
const unseen = 0.005;
// Values come in seven digits.
const roundOff = 2e-6;

const valuesOf = ({series}) => [...series.mean, ...(series.min ?? []), ...(series.max ?? [])];

// In a comparison, level lines at different heights are a difference between the runs.
function isFlat(chart, alone) {
  const groups = alone ? chart.lines.map(valuesOf) : [chart.lines.flatMap(valuesOf)];
  return groups.map(extent).every(([low, high]) => high - low <= Math.abs(high) * (chart.fromZero ? unseen : roundOff));
}

// A chart's values over the largest of them, and the records that they come from.
function outlineOf(chart) {
  const all = chart.lines.flatMap(valuesOf);
  const [low, high] = extent(all);
  const size = Math.max(-low, high);
  const values = all.map(value => value / size);
  return {
    chart,
    values,
    span: high / size - low / size,
    mean: values.reduce((sum, value) => sum + value) / values.length,
    records: [values.length, ...chart.lines.map(line => `${line.color}:${line.series.axis}`)].join(),
  };
}

// Small values must agree too, as the log scale shows them.
function isSameOutline(a, b) {
  const allowed = value => unseen * Math.min(a.span, Math.abs(value)) + roundOff * Math.abs(value);
  return a.values.every((value, i) => Math.abs(value - b.values[i]) <= allowed(value));
}

// Sets `isFlat` or `repeats` on such charts. The first chart stays, and so does any with a value that is not finite.
export function markDullCharts(charts, alone) {
  // Outlines are filed by their mean, so that thousands of charts need not each meet all others.
  const shelves = new Map();
  const shelfOf = (outline, offset) => `${outline.records} ${Math.floor(outline.mean / (2 * unseen)) + offset}`;
  for (const chart of charts) {
    if (chart.lines.some(line => line.series.nonfinite)) continue;
    if (isFlat(chart, alone)) {
      chart.isFlat = chart !== charts[0];
      continue;
    }
    const outline = outlineOf(chart);
    // So few values may agree by chance.
    if (outline.values.length < 4) continue;
    const near = [0, -1, 1].flatMap(offset => shelves.get(shelfOf(outline, offset)) ?? []);
    chart.repeats = near.find(other => isSameOutline(outline, other))?.chart;
    if (chart.repeats) continue;
    const shelf = shelfOf(outline, 0);
    if (!shelves.has(shelf)) shelves.set(shelf, []);
    shelves.get(shelf).push(outline);
  }
}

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

// The lines' values over the largest of them, and the records that they come from.
function outlineOf(lines, name, alone) {
  const all = lines.flatMap(valuesOf);
  const [low, high] = extent(all);
  const size = Math.max(-low, high) || 1;
  const values = all.map(value => value / size);
  return {
    name,
    values,
    span: high / size - low / size,
    mean: values.reduce((sum, value) => sum + value) / values.length,
    records: [values.length, ...lines.map(line => `${alone ? '' : line.label}:${line.series.axis}`)].join(),
  };
}

// Small values must agree too, as the log scale shows them.
function isSameOutline(a, b) {
  const allowed = value => unseen * Math.min(a.span, Math.abs(value)) + roundOff * Math.abs(value);
  return a.values.every((value, i) => Math.abs(value - b.values[i]) <= allowed(value));
}

// Outlines are filed by their mean, so that thousands of charts need not each meet all others.
class Outlines {
  shelves = new Map();

  shelfOf(outline, offset = 0) {
    const name = `${outline.records} ${Math.floor(outline.mean / (2 * unseen)) + offset}`;
    if (!this.shelves.has(name)) this.shelves.set(name, []);
    return this.shelves.get(name);
  }

  add(outline) {
    this.shelfOf(outline).push(outline);
  }

  findLike(outline) {
    // So few values may agree by chance.
    if (outline.values.length < 4) return undefined;
    return [0, -1, 1].flatMap(offset => this.shelfOf(outline, offset)).find(other => isSameOutline(outline, other));
  }
}

// Sets `isFlat` or `repeats` on such charts. The first chart stays, and so does any with a value that is not finite.
export function markDullCharts(charts, alone) {
  const shown = new Outlines();
  for (const chart of charts) {
    if (chart.lines.some(line => line.series.nonfinite)) continue;
    if (isFlat(chart, alone)) {
      chart.isFlat = chart !== charts[0];
      continue;
    }
    // One run's lines count each by itself. The runs of a comparison must all differ by the same factor.
    const outlines = alone
      ? chart.lines.map(line => outlineOf([line], line.label, alone))
      : [outlineOf(chart.lines, chart.title, alone)];
    const originals = outlines.map(outline => shown.findLike(outline));
    if (originals.every(Boolean)) chart.repeats = [...new Set(originals.map(original => original.name))].join(' and ');
    else for (const outline of outlines) shown.add(outline);
  }
}

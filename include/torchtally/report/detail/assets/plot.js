// Draws one chart.

import {
  colored,
  compact,
  duration,
  extent,
  linearScale,
  logScale,
  roundTimeStep,
  roundWholeStep,
  svg,
} from './basics.js';

// What the controls choose, for all charts. `range` and `zoom` are by axis: step or time.
export const view = {axis: 'step', log: false, range: {}, zoom: {}};

// A point stands for one record, or for the records from step `first` to `step`. `mean` is null where none was finite.
export function pointsOf(run, series) {
  const {first, step, time} = run.axes[series.axis];
  const faults = new Map(series.nonfinite);
  return series.mean.map((mean, i) => ({
    first: first?.[i] ?? step[i],
    step: step[i],
    time: time[i],
    mean,
    nonfinite: faults.get(i),
    min: series.min?.[i] ?? mean,
    max: series.max?.[i] ?? mean,
    minStep: series.min_step?.[i],
    maxStep: series.max_step?.[i],
  }));
}

const markShapes = {
  evaluation: (x, {bottom}) => `M${x} ${bottom + 1}l3 3l-3 3l-3-3z`,
  save: (x, {top}) => `M${x - 3.5} ${top - 7}h7l-3.5 6z`,
  restart: (x, {top, bottom}) => `M${x} ${top}V${bottom}`,
  nonfinite: (x, {top}) => `M${x - 3} ${top + 1}l6 6m0-6l-6 6`,
};

// Marks that would overlap are drawn once.
export function drawMarks(kind, places, frame) {
  const apart = [];
  for (const x of places) {
    const isInside = x >= frame.left - 1 && x <= frame.right + 1;
    if (isInside && x - (apart.at(-1) ?? -Infinity) >= 8) apart.push(x);
  }
  return apart.length > 0 && svg('path', {class: kind, d: apart.map(x => markShapes[kind](x, frame)).join('')});
}

function drawLine(line, frame) {
  const stretches = [[]];
  for (const point of line.shown) {
    if (frame.holds(point.mean)) stretches.at(-1).push(point);
    else if (stretches.at(-1).length > 0) stretches.push([]);
  }
  const place = (point, value) => {
    const y = frame.holds(value) ? frame.y.at(value) : frame.bottom;
    return `${frame.x.at(point[frame.axis]).toFixed(1)} ${y.toFixed(1)}`;
  };
  const trace = (points, name) => points.map(point => place(point, point[name])).join('L');
  const path = (name, pieces) => pieces.length > 0 && svg('path', {class: name, d: pieces.join('')});
  const drawn = stretches.filter(points => points.length > 0);
  const isSparse = line.shown.length * 24 < frame.right - frame.left && line.series.kind === 'eval';
  const dotted = drawn.flatMap(points => (points.length === 1 || isSparse ? points : []));
  const band = points => `M${trace(points, 'max')}L${trace([...points].reverse(), 'min')}z`;
  return colored(
    svg(
      'g',
      {},
      line.series.min && path('band', drawn.map(band)),
      path(
        'line',
        drawn.map(points => `M${trace(points, 'mean')}`),
      ),
      path(
        'dots',
        dotted.map(point => `M${place(point, point.mean)}h0`),
      ),
    ),
    line.color,
  );
}

// The chart's scales and edges. Sets each line's `shown`.
function frameOf(chart, width, height) {
  const axis = chart.lines.every(line => line.series.kind === 'system') ? 'time' : view.axis;
  const [start, end] = view.zoom[axis] ?? view.range[axis];
  for (const line of chart.lines) line.shown = line.points.filter(point => point[axis] >= start && point[axis] <= end);
  const finite = chart.lines
    .flatMap(line => line.shown.flatMap(point => [point.min, point.mean, point.max]))
    .filter(value => value !== null);
  const isLog = view.log && finite.some(value => value > 0) && finite.every(value => value >= 0);
  const holds = value => value !== null && (!isLog || value > 0);
  let [low, high] = extent(finite.filter(holds));
  // A rate or a size that starts from zero does not make a crisis of its noise.
  if (chart.fromZero && !isLog && !view.zoom[axis] && low > 0) [low, high] = [0, Math.min(high * 1.1, 1.79e308)];
  const [top, bottom, right] = [10, height - 22, width - 8];
  const count = Math.max(2.5, (bottom - top) / 34);
  const y = low > high ? {ticks: []} : (isLog ? logScale : linearScale)(low, high, bottom, top + 2, count);
  const labels = y.ticks.map(tick => chart.format(tick, Math.min(y.digits, tick < 1e3 ? 15 : 5.9) | 0));
  const left = Math.max(38, 10 + 6.3 * Math.max(0, ...labels.map(label => label.length)));
  const x = linearScale(
    start,
    end,
    left,
    right,
    Math.max(2, (right - left) / 56),
    axis === 'time' ? roundTimeStep : roundWholeStep,
  );
  return {axis, x, y, labels, holds, left, right, top, bottom};
}

export function draw(chart) {
  const {clientWidth: width, clientHeight: height} = chart.plot;
  const frame = frameOf(chart, width, height);
  chart.frame = frame;
  const {axis, x, y, left, right, bottom} = frame;
  const label = (text, at, level, anchor) => svg('text', {x: at, y: level, 'text-anchor': anchor}, text);
  const below = x.ticks.map(tick => {
    const text = axis === 'time' ? duration(tick, x.digits) : compact(tick, x.digits);
    return label(text, Math.min(x.at(tick), width - 3.1 * text.length), bottom + 18, 'middle');
  });
  const marks = Object.keys(markShapes).map(kind => {
    const where =
      kind === 'nonfinite'
        ? chart.lines.flatMap(line => line.shown.filter(point => point.nonfinite))
        : chart.marks.filter(mark => mark.kind === kind);
    return drawMarks(
      kind,
      where.map(mark => x.at(mark[axis])).sort((a, b) => a - b),
      frame,
    );
  });
  chart.overlay = svg('g', {});
  chart.plot.replaceChildren(
    svg(
      'svg',
      {role: 'img', 'aria-label': `${chart.title} by ${axis}`},
      svg('path', {
        class: 'grid',
        d: [...y.ticks.map(y.at ?? Number), bottom].map(at => `M${left} ${at}H${right}`).join(''),
      }),
      y.ticks.map((tick, i) => label(frame.labels[i], left - 7, y.at(tick) + 4, 'end')),
      below,
      y.ticks.length === 0 && !y.at && label('no finite value', (left + right) / 2, bottom / 2 + 8, 'middle'),
      chart.lines.map(line => drawLine(line, frame)),
      marks,
      chart.overlay,
    ),
  );
}

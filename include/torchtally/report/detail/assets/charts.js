// Sorts the keys into charts and sections, under their controls.

import {extent, fill, formatterFor, html, svg, swatch, whole} from './basics.js';
import {markDullCharts} from './folding.js';
import {draw, drawMarks, pointsOf, view} from './plot.js';
import {followPointer, markNames} from './pointer.js';

// A series goes to the first section that takes it, and within it the order is that of the patterns.
const sections = [
  {title: 'System', place: 3, kind: 'system', keys: [/^gpu_/, /cpu/, /memory/, /./s], fromZero: true},
  {title: 'Training', place: 0, keys: [/^(eval_)?loss$/, /^learning_rate$/, /^grad_norm$/]},
  {
    title: 'Speed and memory',
    place: 1,
    fromZero: true,
    keys: [
      /^tokens_per_second$/,
      /^(train_|train_step_)?[mh]fu$/,
      /^[cg]pu_memory_.*gib$/,
      /^samples_per_second$/,
      /^padding_fraction$/,
      /^straggler_score$/,
    ],
  },
  {
    title: 'Counters and other rates',
    place: 4,
    minor: true,
    keys: [
      /^(eval_)?(tokens|samples|steps|tokens_with_padding|loss_tokens|flops)_per_second(_per_device)?$/,
      /^(epoch|num_input_tokens_seen|(nonfinite|empty|skipped)_steps|first_(step|data)_time)$/,
      /^(eval_runtime|world_size|straggler_rank|rank_wait_time|layer_stats_step)$/,
    ],
  },
  {title: 'Layers', place: 5, minor: true, mostShown: 24, keys: [/^grad_norm\./, /^update_ratio\./, /^weight_norm\./]},
  {title: 'More keys', place: 2, keys: [/./s]},
];

// In the report of one run, related keys share a chart.
function chartTitleOf(key) {
  if (key === 'eval_loss') return 'loss';
  if (/^(train_(step_)?mfu|hfu)$/.test(key)) return 'mfu';
  return key.replace(/^([cg]pu_memory)_(allocated_|reserved_|peak_)?gib$/, '$1_gib').replace(/^gpu_\d+_/, 'gpu_*_');
}

// Marks are stored by step. Their time is that of the step, between the train records around it.
function marksOf(run) {
  const axes = run.series.filter(series => series.kind !== 'system').map(series => run.axes[series.axis]);
  const {step: steps, time: times} = axes.reduce((a, b) => (b.step.length > a.step.length ? b : a), {
    step: [],
    time: [],
  });
  const timeAt = step => {
    const next = steps.findIndex(each => each >= step);
    if (next < 0) return times.at(-1) ?? 0;
    const [before, then] = [steps[next - 1] ?? 0, times[next - 1] ?? 0];
    return then + (times[next] - then) * ((step - before) / (steps[next] - before) || 0);
  };
  return Object.entries(run.marks).flatMap(([kind, all]) => all.map(step => ({kind, step, time: timeAt(step)})));
}

function planCharts(runs) {
  const alone = runs.length === 1;
  const marks = alone ? marksOf(runs[0]) : [];
  const charts = new Map();
  runs.forEach((run, position) => {
    for (const series of run.series) {
      const rankIn = section => section.keys.findIndex(pattern => pattern.test(series.key));
      const section = sections.find(each => (each.kind ?? series.kind) === series.kind && rankIn(each) >= 0);
      const title = alone ? chartTitleOf(series.key) : series.key;
      const name = `${section.place} ${alone ? '' : series.kind} ${title}`;
      if (!charts.has(name)) {
        charts.set(name, {
          title,
          section,
          rank: rankIn(section),
          fromZero: section.fromZero,
          marks,
          lines: [],
          format: formatterFor(title),
        });
      }
      const {lines} = charts.get(name);
      const isRepeated = lines.some(line => line.series.key === series.key);
      lines.push({
        series,
        points: pointsOf(run, series),
        color: alone ? lines.length : position,
        label: alone ? series.key + (isRepeated ? ` (${series.kind})` : '') : run.name,
      });
    }
  });
  for (const axis of ['step', 'time']) {
    const [low, high] = extent([
      0,
      ...marks.map(mark => mark[axis]),
      ...runs.flatMap(run => run.axes.flatMap(each => extent(each[axis]))),
    ]);
    view.range[axis] = [low, high > low ? high : low + 1];
  }
  return [...charts.values()].sort((a, b) => a.section.place - b.section.place || a.rank - b.rank);
}

function chartCard(chart, alone, isLarge) {
  const [{series}] = chart.lines;
  if (chart.lines.length === 1) chart.title = series.key;
  const last = typeof series.last === 'number' ? chart.format(series.last, 4) : series.last;
  const hasLegend = chart.lines.length > 1 || !alone;
  chart.plot = html('div.plot');
  chart.card = html(
    `figure.card.chart${isLarge ? '.large' : ''}${chart.section.minor ? '.minor' : ''}`,
    html('figcaption.row.spread', html('h3', chart.title), alone && html('span.last', last)),
    chart.repeats && html('div.legend', `repeats ${chart.repeats}`),
    hasLegend &&
      html(
        'div.row.legend',
        chart.lines.map(line => html('span', swatch(line.color), line.label)),
      ),
    chart.plot,
  );
  return chart.card;
}

// One line that names the charts behind it.
function foldOf(charts, alone) {
  const mostNames = 24;
  const cards = charts.map(chart => chartCard(chart, alone, false));
  const named = (words, some) => {
    const names = some.slice(0, mostNames).map(chart => chart.title);
    const rest = some.length > mostNames ? ` and ${whole(some.length - mostNames)} more` : '';
    return some.length > 0 && [html('b', words), ` ${names.join(', ')}${rest}. `];
  };
  const flat = charts.filter(chart => chart.isFlat);
  const repeated = charts.filter(chart => chart.repeats);
  const surplus = charts.filter(chart => chart.isSurplus);
  const line = html(
    'summary.card',
    named('Flat:', flat),
    named('The same curve as a chart above:', repeated),
    named('More:', surplus),
  );
  return html('details.fold', line, html('div.charts', cards));
}

function marksLegend(charts) {
  const kinds = new Set(charts[0].marks.map(mark => mark.kind));
  if (charts.some(chart => chart.lines.some(line => line.series.nonfinite))) kinds.add('nonfinite');
  const frames = {evaluation: {bottom: 2}, save: {top: 10}, restart: {top: 0, bottom: 12}, nonfinite: {top: 2}};
  return html(
    'div.row.legend',
    [...kinds].map(kind =>
      html(
        'span',
        svg('svg', {width: 10, height: 12}, drawMarks(kind, [5], {left: 0, right: 10, ...frames[kind]})),
        markNames[kind],
      ),
    ),
    html('span', 'drag to zoom'),
  );
}

export function chartSections(runs) {
  const charts = planCharts(runs);
  if (charts.length === 0) return html('p.card.muted', 'No number has been logged, so there are no charts.');
  markDullCharts(charts, runs.length === 1);
  const isDull = chart => chart.isFlat || chart.repeats || chart.isSurplus;
  for (const section of sections.filter(each => each.mostShown)) {
    const own = charts.filter(chart => chart.section === section && !isDull(chart));
    for (const chart of own.slice(section.mostShown)) chart.isSurplus = true;
  }
  const [shown, dull] = [charts.filter(chart => !isDull(chart)), charts.filter(isDull)];
  const byPlot = new Map();
  // Of thousands of charts, only those that are near the window are drawn.
  const inSight = new Set([...shown, ...dull].slice(0, 100));
  const refresh = () => {
    for (const chart of inSight) if (chart.plot.clientWidth > 0) draw(chart);
    for (const [button, isOn] of toggles) button.setAttribute('aria-pressed', isOn());
    reset.hidden = Object.keys(view.zoom).length === 0;
  };
  const button = (text, act) => {
    const element = html('button', text);
    element.onclick = () => {
      act();
      refresh();
    };
    return element;
  };
  const toggles = [
    [button('By step', () => (view.axis = 'step')), () => view.axis === 'step'],
    [button('By time', () => (view.axis = 'time')), () => view.axis === 'time'],
    [button('Log scale', () => (view.log = !view.log)), () => view.log],
  ];
  const reset = button('Reset zoom', () => (view.zoom = {}));
  const blocks = [...new Set(shown.map(chart => chart.section))].map(section => {
    const own = shown.filter(chart => chart.section === section);
    const cards = own.map((chart, i) => chartCard(chart, runs.length === 1, section.place === 0 && i === 0));
    return html('section', html('h2', section.title), html('div.charts', cards));
  });
  const fold = dull.length > 0 && foldOf(dull, runs.length === 1);
  if (fold) {
    fold.ontoggle = refresh;
    blocks.push(fold);
  }

  const filter = fill(html('input'), {type: 'search', placeholder: 'Filter keys', 'aria-label': 'Filter keys'}, []);
  filter.oninput = () => {
    const wanted = filter.value.trim().toLowerCase();
    for (const {card, lines} of charts)
      card.hidden = !lines.some(line => line.series.key.toLowerCase().includes(wanted));
    for (const block of blocks) block.hidden = !block.querySelector('.chart:not([hidden])');
    if (fold) fold.open = wanted !== '';
    refresh();
  };
  const drawInSight = entries => {
    for (const {target, isIntersecting} of entries) {
      const chart = byPlot.get(target);
      if (isIntersecting) {
        inSight.add(chart);
        draw(chart);
      } else {
        inSight.delete(chart);
      }
    }
  };
  const watcher = new IntersectionObserver(drawInSight, {rootMargin: '600px'});
  for (const chart of charts) {
    followPointer(chart, refresh);
    if (inSight.has(chart)) continue;
    byPlot.set(chart.plot, chart);
    watcher.observe(chart.plot);
  }
  const controls = html(
    'div.controls.row.spread',
    html(
      'div.row',
      toggles.map(([each]) => each),
      filter,
      reset,
    ),
    marksLegend(charts),
  );
  addEventListener('resize', refresh);
  addEventListener('DOMContentLoaded', refresh);
  return html('div', controls, blocks);
}

// What tt::Profile saw inside the step. ../profile_page.hpp makes its data.

import {html, shortened} from './basics.js';
import {cardHeading, colorLegend, listTable, meter} from './lists.js';

function waterfallRow({kind, title, meaning, from, to, share, step, run}) {
  const bar = html('i');
  bar.style.left = `${from * 100}%`;
  bar.style.width = `${(to - from) * 100}%`;
  return html(
    `div.fall.${kind}`,
    html('span.name', html('b', title), ' ', html('span.note', meaning)),
    html('span.track', bar),
    html('b.number', share),
    html('span.number', step),
    html('span.number.muted', run),
  );
}

export function waterfallCard({waterfall, basis}) {
  const scale = ['0', '25%', '50%', '75%', '100%'].map(text => html('span', text));
  return html(
    'div.card.waterfall',
    html(
      'div.fall.head',
      html('span.name', basis ? `Working time, ${basis}` : 'Working time'),
      html('span.scale', scale),
      ['Share', 'A step', 'The run'].map(text => html('span.number', text)),
    ),
    waterfall.rows.map(waterfallRow),
  );
}

// A long name wraps between its words.
const breakable = name => name.split(/(?<=[^:_][._])/).map((part, i) => [i > 0 && html('wbr'), part]);

// The module, and below it the line of a model from Python.
const placeCell = ({module, line}) => [breakable(module), line && html('code.source', line)];

// An operator on lists of tensors may have hundreds of inputs.
function shapesCell({shapes}) {
  const [first, ...others] = shapes.map(shape => shortened(shape, 100));
  const lines = others.map(shape => html('div', shape));
  return lines.length > 0 ? html('details', html('summary', first), lines) : first;
}

export function operatorsCard(operators) {
  const [lostColor, restColor] = [1, 7];
  const hasLosses = operators.rows.some(row => row.lost);
  const columns = [
    ['Operator', '.name', row => breakable(row.name)],
    hasLosses && ['Lost', '.number.strong', row => row.lost],
    ['', '.gauge.roomy', row => meter([row.lost_bar, lostColor], [row.time_bar - row.lost_bar, restColor])],
    ['Time', '.number', row => row.time],
    ['Calls', '.number', row => row.calls],
    ['Rate', '.number', row => row.rate],
    ['Used most by', '.owner', placeCell],
    ['Shapes', '.shapes', shapesCell],
  ];
  return html(
    'div.card.operators',
    hasLosses
      ? cardHeading(
          'Time lost in a step',
          colorLegend([lostColor, 'lost'], [restColor, 'what the peak and the bandwidth allow']),
        )
      : cardHeading('Time in a step'),
    listTable(columns.filter(Boolean), operators, 12),
  );
}

function heldCard(memory) {
  const [madeColor, keptColor] = [2, 7];
  const columns = [
    ['Tensors', '.name', row => breakable(row.name)],
    ['', '.gauge.roomy', row => meter([row.bar, row.is_from_before ? keptColor : madeColor])],
    ['Size', '.number.strong', row => row.size],
    ['Share', '.number', row => row.share],
  ];
  return html(
    'div.card.held',
    cardHeading(
      `${memory.total} of tensors at the peak`,
      colorLegend([madeColor, 'made in the step'], [keptColor, 'from before']),
    ),
    listTable(columns, memory, 8),
  );
}

function predictionsCard(rows) {
  const columns = [
    ['Samples a micro-batch', '.name', row => [row.samples, row.is_own && html('span.muted', ' this run')]],
    ['', '.gauge', row => meter([row.bar, row.is_own ? 2 : 7])],
    ['Tensors', '.number.strong', row => row.size],
  ];
  return html(
    'div.card.predictions',
    cardHeading('The predicted peak at other batch sizes'),
    listTable(columns, {rows}, rows.length),
    html('p.note', 'These are tensors alone. The process needs more, for its allocator and its libraries.'),
  );
}

export function memoryCards({memory, predictions}) {
  const cards = [memory.rows.length > 0 && heldCard(memory), predictions.length > 0 && predictionsCard(predictions)];
  return cards.some(Boolean) && html('div.pair', cards);
}

export function waitsCard(waits) {
  const columns = [
    ['Operator', '.name', row => row.name],
    ['Module', '.name', placeCell],
    ['Calls a step', '.number.strong', row => row.calls],
  ];
  return html(
    'div.card.waits',
    listTable(columns, waits, 8),
    html('p.note', 'On an accelerator, each of these calls holds the host until the device has caught up.'),
  );
}

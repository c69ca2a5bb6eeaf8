// Images, histograms and confusion matrices. ../media_page.hpp makes their data.

import {compact, extent, fill, html, linearScale, shortened, svg, whole} from './basics.js';

const counted = (count, name) => count > 0 && `${whole(count)} ${name}`;
const faultLine = faults => faults.some(Boolean) && html('p.faults', faults.filter(Boolean).join(' · '));
const sumOf = numbers => numbers.reduce((sum, number) => sum + number, 0);

function mediaTitle({key, kind}, all) {
  const isRepeated = all.some(other => other.key === key && other.kind !== kind);
  return html('h3', isRepeated ? `${key} (${kind})` : key);
}

// A card with a slider over the steps, which starts at the newest. `show` draws a frame, and gives the lines below it.
function steppedCard(series, all, picture, show) {
  const {frames, logged, non_finite: spoilt} = series;
  const [step, details] = [html('span.last'), html('div.details')];
  const last = frames.length - 1;
  const slider = fill(
    html('input'),
    {type: 'range', max: last, value: last, 'aria-label': `Step of ${series.key}`},
    [],
  );
  slider.oninput = () => {
    const frame = frames[slider.value];
    step.textContent = `step ${whole(frame.step)}`;
    details.replaceChildren();
    fill(details, {}, show(frame));
  };
  slider.oninput();
  const thinning = logged > frames.length && html('span.muted', `${whole(frames.length)} of ${whole(logged)}`);
  return html(
    'figure.card.media',
    html('figcaption.row.spread', mediaTitle(series, all), step),
    picture,
    logged > 1 && html('div.row.steps', last > 0 && slider, thinning),
    details,
    spoilt &&
      html(
        'p.faults',
        `NaN or infinities in ${whole(spoilt.steps)} of ${whole(logged)}, first at step ${whole(spoilt.first)}`,
      ),
  );
}

export function imageCard(series, _position, all) {
  const image = fill(html('img'), {alt: series.key}, []);
  // A small image is enlarged with sharp pixels.
  image.onload = () => image.classList.toggle('enlarged', image.naturalWidth < image.clientWidth);
  return steppedCard(series, all, image, frame => {
    image.src = `data:image/png;base64,${frame.png}`;
    return [
      html('p.muted', `${frame.width} × ${frame.height} pixels`),
      faultLine([counted(frame.nans, 'NaN, shown as 0'), counted(frame.clipped, 'values out of range, and clipped')]),
    ];
  });
}

const nonFiniteOf = frame => [
  counted(frame.nans, 'NaN'),
  counted(frame.negative_infinities, '−∞'),
  counted(frame.positive_infinities, '+∞'),
];

// The outline of a histogram whose fullest bucket is `height` above `base`.
function ridgePath({min, max, counts}, x, base, height) {
  const middle = (x.at(min) + x.at(max)) / 2;
  const width = Math.max(x.at(max) - x.at(min), 3);
  const edge = bucket => (middle + width * (bucket / counts.length - 0.5)).toFixed(1);
  const fullest = Math.max(...counts, 1);
  // A lone outlier must not vanish.
  const top = count => (base - (count > 0 ? Math.max((height * count) / fullest, 1) : 0)).toFixed(1);
  return `M${edge(0)} ${base}${counts.map((count, bucket) => `V${top(count)}H${edge(bucket + 1)}`).join('')}V${base}`;
}

// The steps stand one behind the other on a common axis, with the newest in front.
export function histogramCard(series, _position, all) {
  const {frames} = series;
  const [left, right, top, bottom] = [14, 316, 6, 170];
  const withValues = frames.filter(frame => frame.counts.length > 0);
  const [low, high] = withValues.length > 0 ? extent(withValues.flatMap(frame => [frame.min, frame.max])) : [0, 0];
  const x = linearScale(low, high, left, right, 5);
  const depth = Math.min(14 * (frames.length - 1), 104);
  const baseOf = position => bottom - depth * (1 - position / Math.max(frames.length - 1, 1));
  const outline = (frame, position) =>
    frame.counts.length > 0 ? ridgePath(frame, x, baseOf(position), bottom - top - depth) : '';
  const tick = value => [
    svg('path', {class: 'grid', d: `M${x.at(value)} ${top}V${bottom}`}),
    svg('text', {x: x.at(value), y: bottom + 15, 'text-anchor': 'middle'}, compact(value, x.digits)),
  ];
  const cross = position => svg('path', {class: 'nonfinite', d: `M${right + 6} ${baseOf(position) - 6}l6 6m0-6l-6 6`});
  const chosen = svg('path', {class: 'ridge chosen'});
  const picture = svg(
    'svg',
    {viewBox: '0 0 330 190', role: 'img', 'aria-label': series.key},
    withValues.length > 0 && x.ticks.map(tick),
    frames.map((frame, position) => svg('path', {class: 'ridge', d: outline(frame, position)})),
    frames.map((frame, position) => nonFiniteOf(frame).some(Boolean) && cross(position)),
    chosen,
  );
  return steppedCard(series, all, picture, frame => {
    chosen.setAttribute('d', outline(frame, frames.indexOf(frame)));
    const count = sumOf(frame.counts);
    const figures = [
      `${whole(count)} finite values`,
      count > 0 && `${compact(frame.min, 4)} to ${compact(frame.max, 4)}`,
      count > 0 && typeof frame.sum === 'number' && `mean ${compact(frame.sum / count, 3)}`,
    ];
    return [html('p.muted', figures.filter(Boolean).join(' · ')), faultLine(nonFiniteOf(frame))];
  });
}

// A cell's colour is its share of its row, so a rare class reads as well as a common one.
export function matrixCard(series, _position, all) {
  const {step, class_names: names, counts} = series.frames.at(-1);
  const label = (tag, name) => fill(html(tag), {title: name}, [html('span', shortened(name, 20))]);
  const row = (name, truth) => {
    const own = counts.slice(truth * names.length, (truth + 1) * names.length);
    const total = sumOf(own);
    const cell = (count, predicted) => {
      const share = total > 0 ? count / total : 0;
      const title = `${whole(count)} of ${whole(total)} of class ${name} predicted as ${names[predicted]}`;
      const element = fill(html(truth === predicted ? 'td.hit' : 'td'), {title}, [count > 0 ? whole(count) : '·']);
      element.style.setProperty('--share', `${count > 0 ? 8 + 52 * Math.sqrt(share) : 0}%`);
      return element;
    };
    const recall = total > 0 ? `${compact((100 * own[truth]) / total, 3)}%` : '';
    return html('tr', label('th', name), own.map(cell), html('td.recall', recall));
  };
  const columns = names.map(name => label(names.some(each => each.length > 4) ? 'th.upright' : 'th', name));
  return html(
    'figure.card.media.matrix',
    html('figcaption.row.spread', mediaTitle(series, all), html('span.last', `step ${whole(step)}`)),
    html('p.muted', 'Rows are the true classes, and columns the predicted ones.'),
    html(
      'div.cells',
      html(
        'table',
        html('thead', html('tr', html('th'), columns, html('th', 'recall'))),
        html('tbody', names.map(row)),
      ),
    ),
  );
}

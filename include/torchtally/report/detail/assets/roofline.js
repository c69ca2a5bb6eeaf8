// Operators as dots under their roof, on two logarithmic axes.

import {colored, compact, extent, html, logScale, shortened, svg} from './basics.js';
import {cardHeading} from './lists.js';

// Only the largest dots may have their labels away from them, at the end of a leader.
const mostLeaders = 8;
const mostDotLabels = 20;
const labelHeight = 13;
const metric = number => compact(number, 3).replace('B', 'G');
const drawable = number => Math.min(Math.max(number, 1e-30), 1e30);
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const boxAround = (x, y, across, up) => ({left: x - across, right: x + across, top: y - up, bottom: y + up});

function labelWidth(text) {
  const pen = html('canvas').getContext('2d');
  pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  return pen.measureText(text).width + 6;
}

// Small boxes along a line, which keep labels off it.
function boxesAlong([from, to]) {
  const count = Math.ceil(Math.hypot(to.x - from.x, to.y - from.y) / 4);
  const between = (name, i) => from[name] + ((to[name] - from[name]) * i) / count;
  return Array.from({length: count}, (_, i) => ({...boxAround(between('x', i), between('y', i), 1, 1), isLine: true}));
}

// A label `gap` away from its mark, in a direction that is given in eighths of a turn, clockwise from the right.
function placeBeside({x, y, radius}, width, gap, eighths) {
  const [across, down] = [Math.cos, Math.sin].map(of => of((eighths * Math.PI) / 4));
  const [start, end] = [radius, radius + gap].map(far => ({x: x + across * far, y: y + down * far}));
  const [middle, level] = [end.x + (Math.round(across) * width) / 2, end.y + (Math.round(down) * labelHeight) / 2];
  return {box: boxAround(middle, level, width / 2, labelHeight / 2), middle, level, leader: gap > 1 && [start, end]};
}

// A leader may cross a line and leave its own dot, but must not run through another dot or a label.
function isFree({box, leader}, mark, frame, taken) {
  if (box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom)
    return false;
  const way = leader ? boxesAlong(leader) : [];
  const isInTheWay = other => !other.isLine && other !== mark.box && way.some(part => overlap(part, other));
  return !taken.some(other => overlap(box, other) || isInTheWay(other));
}

const linePath = (name, points) => svg('path', {class: name, d: `M${points.map(({x, y}) => `${x} ${y}`).join('L')}`});

// Each mark is a place, a radius and a text. Earlier marks choose first, and one that finds no room gets no label.
function placeLabels(marks, frame, taken) {
  return marks.map(mark => {
    const width = labelWidth(mark.text);
    const sides = mark.isRoof ? [6, 5, 2, 1] : [0, 4, 2, 6, 1, 3, 7, 5];
    const place = (mark.isMinor ? [1] : [1, 12, 26, 42])
      .flatMap(gap => sides.map(side => placeBeside(mark, width, gap, side)))
      .find(each => isFree(each, mark, frame, taken));
    if (!place) return null;
    taken.push(place.box, ...(place.leader ? boxesAlong(place.leader) : []));
    const at = {class: mark.isRoof ? 'label' : 'label strong', x: place.middle, y: place.level + 4};
    return [place.leader && linePath('leader', place.leader), svg('text', {...at, 'text-anchor': 'middle'}, mark.text)];
  });
}

function operatorDot(row, x, y) {
  const name = row.name.replace(/^aten::_*/, '').replace(/scaled_dot_product_|_for_cpu/g, '');
  const text = shortened(name, 32);
  const place = {x: x.at(drawable(row.dot[0])), y: y.at(drawable(row.dot[1]))};
  const radius = 2.5 + 11 * Math.sqrt(row.time_bar);
  return {row, text, ...place, radius, box: boxAround(place.x, place.y, radius, radius)};
}

function dotCircle({row, x, y, radius}, color) {
  const about = [row.name, row.module, `${row.time} a step`, row.rate].filter(Boolean).join(' · ');
  return colored(svg('circle', {class: 'dot', cx: x, cy: y, r: radius}, svg('title', {}, about)), color);
}

function roofAxes({across, up}, {left, right, top, bottom}, x, y) {
  const label = (text, at, level, anchor) => svg('text', {x: at, y: level, 'text-anchor': anchor}, text);
  const lines = [
    ...[...y.ticks.map(y.at), bottom].map(at => `M${left} ${at}H${right}`),
    ...x.ticks.map(tick => `M${x.at(tick)} ${top}V${bottom}`),
  ];
  return [
    svg('path', {class: 'grid', d: lines.join('')}),
    y.ticks.map(tick => label(metric(tick), left - 7, y.at(tick) + 4, 'end')),
    x.ticks.map(tick => label(metric(tick), x.at(tick), bottom + 15, 'middle')),
    label(up, 0, top - 8, 'start'),
    label(across, (left + right) / 2, bottom + 32, 'middle'),
  ];
}

// The roof's straight pieces between two sizes: one that rises with `slope`, and one that is level at `limit`.
function roofPieces({slope, limit}, low, high) {
  const ridge = !limit ? high : !slope ? low : limit.rate / slope.rate;
  const piece = (roof, sizes, rateAt) => roof && {text: roof.text, ends: sizes.map(size => [size, rateAt(size)])};
  return [piece(limit, [ridge, high], () => limit.rate), piece(slope, [low, ridge], size => size * slope.rate)].filter(
    Boolean,
  );
}

function drawRoofPlot(plan, width, height) {
  const {rows, slope, limit} = plan;
  const frame = {left: 42, right: width - 10, top: 22, bottom: height - 38};
  const ridges = slope && limit ? [limit.rate / slope.rate] : [];
  const [least, most] = extent([...rows.map(row => row.dot[0]), ...ridges].map(drawable));
  const pieces = roofPieces(plan, least / 3, most * 3);
  const rates = [...rows.map(row => row.dot[1]), ...pieces.flatMap(piece => piece.ends.map(([, rate]) => rate))];
  const [slowest, fastest] = extent(rates.map(drawable));
  const x = logScale(least / 3, most * 3, frame.left, frame.right, (frame.right - frame.left) / 50);
  const y = logScale(Math.min(slowest / 1.8, fastest / 6), fastest * 1.8, frame.bottom, frame.top, 7);

  const dots = rows.map(row => operatorDot(row, x, y)).sort((a, b) => b.radius - a.radius);
  const lines = pieces.map(({ends}) =>
    ends.map(([size, rate]) => ({x: x.at(drawable(size)), y: y.at(drawable(rate))})),
  );
  const roofMarks = lines.map(([from, to], i) => {
    const place = {x: from.x * 0.6 + to.x * 0.4, y: from.y * 0.6 + to.y * 0.4};
    return {...place, radius: 3, text: pieces[i].text, isRoof: true};
  });
  const dotMarks = dots.slice(0, mostDotLabels).map((dot, i) => ({...dot, isMinor: i >= mostLeaders}));
  const taken = [...dots.map(dot => dot.box), ...lines.flatMap(boxesAlong)];
  return svg(
    'svg',
    {role: 'img', 'aria-label': `${plan.title}: ${plan.up} by ${plan.across}`},
    roofAxes(plan, frame, x, y),
    lines.map(line => linePath('roof', line)),
    dots.map(dot => dotCircle(dot, plan.color)),
    placeLabels([...roofMarks, ...dotMarks], frame, taken),
  );
}

function roofCard(plan) {
  if (plan.rows.length === 0) return null;
  const plot = html('div.plot');
  const redraw = () => plot.replaceChildren(drawRoofPlot(plan, plot.clientWidth, plot.clientHeight));
  addEventListener('resize', redraw);
  addEventListener('DOMContentLoaded', redraw);
  return html('figure.card.roofline', cardHeading(plan.title, html('span.note', 'a larger dot takes more time')), plot);
}

// Only products have FLOPs. The other operators are held against the memory's bandwidth.
export function rooflines(operators, {peak, bandwidth}) {
  const named = (name, roof) => roof && {rate: roof.rate, text: `${name} ${roof.text}`};
  const cards = [
    roofCard({
      title: 'Roofline of the products',
      rows: operators.filter(row => row.dot && row.is_product),
      across: 'FLOPs a byte',
      up: 'FLOP/s',
      slope: named('memory', bandwidth),
      limit: named('peak', peak),
      color: 0,
    }),
    roofCard({
      title: 'The other operators, against the bandwidth',
      rows: operators.filter(row => row.dot && !row.is_product),
      across: 'bytes a call',
      up: 'bytes/s',
      limit: named('memory', bandwidth),
      color: 2,
    }),
  ];
  return cards.some(Boolean) && html('div.pair', cards);
}

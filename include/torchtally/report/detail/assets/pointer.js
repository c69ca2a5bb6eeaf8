// Values on hover, and zooming by a drag.

import {colored, duration, extent, fill, html, svg, swatch, whole} from './basics.js';
import {view} from './plot.js';

export const tooltip = Object.assign(html('div.card'), {id: 'tooltip', hidden: true});
export const markNames = {evaluation: 'evaluation', save: 'save', restart: 'restart', nonfinite: 'NaN or infinite'};

// Height counts a little, so that a spike can be picked from the points that share its pixel.
function nearestPoint(line, {axis, x, y, holds, top}, pointer) {
  let [nearest, least] = [null, Infinity];
  for (const point of line.shown) {
    const levels = [point.min, point.max].filter(holds).map(value => y.at(value));
    const above = Math.min(...[...levels, ...(point.nonfinite ? [top] : [])].map(at => Math.abs(at - pointer.y)), 999);
    const distance = Math.max(Math.abs(x.at(point[axis]) - pointer.x), 1.5) + above / 100;
    if (distance < least) [nearest, least] = [point, distance];
  }
  return nearest;
}

function stepsOf(point) {
  return point.first === point.step ? `step ${whole(point.step)}` : `steps ${whole(point.first)}–${whole(point.step)}`;
}

function describePoint(chart, line, point, heading) {
  const value = number => chart.format(number, 6);
  const details = [
    point.step !== heading.step && stepsOf(point),
    point.min !== point.max && `max ${value(point.max)} at step ${whole(point.maxStep)}`,
    point.min !== point.max && `min ${value(point.min)} at step ${whole(point.minStep)}`,
    point.nonfinite && point.mean !== null && `also ${point.nonfinite}`,
  ];
  const shown = point.mean === null ? point.nonfinite : (point.min !== point.max ? 'mean ' : '') + value(point.mean);
  return [
    html('div.row.spread', html('span', swatch(line.color), line.label), html('b', shown)),
    details.map(detail => detail && html('div.muted', detail)),
  ];
}

function showValues(chart, pointer, event) {
  const {axis, x, y, holds, top, bottom} = chart.frame;
  const found = chart.lines.map(line => ({line, point: nearestPoint(line, chart.frame, pointer)})).filter(f => f.point);
  if (found.length === 0) return;
  const away = point => Math.abs(x.at(point[axis]) - pointer.x);
  const heading = found.map(f => f.point).reduce((best, point) => (away(point) < away(best) - 2 ? point : best));
  const events = new Set(
    chart.marks
      .filter(mark => mark.step >= heading.first && mark.step <= heading.step)
      .map(mark => markNames[mark.kind]),
  );
  fill(chart.overlay, {}, [
    svg('path', {class: 'cursor', d: `M${x.at(heading[axis])} ${top}V${bottom}`}),
    found.map(
      ({line, point}) =>
        holds(point.mean) &&
        colored(svg('circle', {class: 'focus', cx: x.at(point[axis]), cy: y.at(point.mean), r: 3.5}), line.color),
    ),
  ]);
  tooltip.replaceChildren();
  fill(tooltip, {}, [
    html('div.muted', [stepsOf(heading), duration(heading.time), ...events].join(' · ')),
    found.map(({line, point}) => describePoint(chart, line, point, heading)),
  ]);
  tooltip.hidden = false;
  const beside = (at, size, room) => `${Math.max(4, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tooltip.style.left = beside(event.clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
  tooltip.style.top = beside(event.clientY, tooltip.offsetHeight, innerHeight);
}

export function followPointer(chart, onZoom) {
  let dragStart = null;
  const pointerOf = event => {
    const box = chart.plot.getBoundingClientRect();
    const x = Math.min(Math.max(event.clientX - box.left, chart.frame.left), chart.frame.right);
    return {x, y: event.clientY - box.top};
  };
  const clear = () => {
    chart.overlay.replaceChildren();
    tooltip.hidden = true;
  };
  const on = (name, act) => chart.plot.addEventListener(name, event => chart.frame && act(pointerOf(event), event));
  on('pointermove', (pointer, event) => {
    clear();
    showValues(chart, pointer, event);
    if (dragStart === null) return;
    const {top, bottom} = chart.frame;
    chart.overlay.append(
      svg('rect', {
        class: 'selection',
        x: Math.min(dragStart, pointer.x),
        y: top,
        width: Math.abs(pointer.x - dragStart),
        height: bottom - top,
      }),
    );
  });
  on('pointerdown', (pointer, event) => {
    clear();
    showValues(chart, pointer, event);
    if (event.pointerType !== 'mouse' || event.button !== 0) return;
    dragStart = pointer.x;
    chart.plot.setPointerCapture(event.pointerId);
  });
  on('pointerup', pointer => {
    const {axis, x} = chart.frame;
    if (dragStart !== null && Math.abs(pointer.x - dragStart) > 8 && x.valueAt) {
      view.zoom[axis] = extent([x.valueAt(dragStart), x.valueAt(pointer.x)]);
      clear();
      onZoom();
    }
    dragStart = null;
  });
  on('pointerleave', (_pointer, event) => event.pointerType !== 'touch' && clear());
}
addEventListener('scroll', () => (tooltip.hidden = true), {passive: true});

#pragma once

// Generated from assets/ by scripts/embed_assets.sh. Edit those files, and then run the script.

#include <string_view>

namespace torchtally::detail::report_assets {

inline constexpr std::string_view style = R"css(
:root {
  color-scheme: light dark;
  --page: #f6f7f9;
  --card: #fff;
  --text: #1a2029;
  --muted: #5d6775;
  --rule: #e1e5ea;
  --grid: #edf0f3;
  --good: #15773c;
  --warn: #9a5b00;
  --bad: #c22a2a;
  --c0: #2767d9;
  --c1: #e0700d;
  --c2: #12947a;
  --c3: #9050d0;
  --c4: #d2417f;
  --c5: #8d8110;
  --c6: #1a97bd;
  --c7: #8993a1;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #101318;
    --card: #191d25;
    --text: #e6e9ee;
    --muted: #98a2b1;
    --rule: #2b313c;
    --grid: #242a34;
    --good: #56cd85;
    --warn: #f0b34e;
    --bad: #ff7b74;
    --c0: #619bff;
    --c1: #f79d4b;
    --c2: #3ccaa9;
    --c3: #b98bf0;
    --c4: #f27bb0;
    --c5: #cfc250;
    --c6: #55c5e8;
    --c7: #7b8594;
  }
}
* {
  box-sizing: border-box;
  min-width: 0;
}
[hidden] {
  /* biome-ignore lint/complexity/noImportantStyles: it must win over each class that sets a display. */
  display: none !important;
}
body {
  margin: 0;
  background: var(--page);
  color: var(--text);
  overflow-wrap: anywhere;
  font:
    14px / 1.45 Inter,
    -apple-system,
    "Segoe UI",
    Roboto,
    "Helvetica Neue",
    Arial,
    sans-serif;
  font-variant-numeric: tabular-nums;
}
main,
noscript {
  display: block;
  max-width: 1240px;
  margin: 0 auto;
  padding: 28px 24px 40px;
}
h1 {
  margin: 0;
  font-size: 26px;
  line-height: 1.2;
  letter-spacing: -0.01em;
}
h2 {
  margin: 28px 0 10px;
  font-size: 17px;
}
h3 {
  margin: 0;
  font-size: 14px;
  font-weight: 600;
}
p {
  margin: 0;
}
pre {
  overflow-x: auto;
}
.muted,
footer {
  color: var(--muted);
}
footer {
  margin-top: 28px;
  font-size: 12px;
}
.row {
  display: flex;
  flex-wrap: wrap;
  align-items: center;
  gap: 6px 14px;
}
.spread {
  justify-content: space-between;
}
.stack {
  display: grid;
  gap: 10px;
}
.card {
  margin: 0;
  padding: 12px 14px;
  background: var(--card);
  border: 1px solid var(--rule);
  border-radius: 9px;
}
.good {
  --tone: var(--good);
}
.warn {
  --tone: var(--warn);
}
.bad {
  --tone: var(--bad);
}
.live {
  --tone: var(--c0);
}
.pill {
  padding: 1px 10px;
  border: 1px solid;
  border-radius: 11px;
  color: var(--tone);
  font-size: 12px;
  font-weight: 600;
}
.notice {
  border-left: 4px solid var(--tone, var(--c7));
  white-space: pre-line;
}
.notice p + p,
.notice .row + p {
  margin-top: 3px;
}
.notice strong {
  color: var(--tone);
}
header.stack {
  gap: 6px;
  margin-bottom: 16px;
}

.tiles {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(240px, 1fr));
  gap: 10px;
}
.tiles b {
  display: block;
  font-size: 24px;
  font-weight: 600;
  line-height: 1.3;
  letter-spacing: -0.01em;
}
.tiles small {
  font-size: 12px;
}

.bar {
  display: flex;
  gap: 2px;
  height: 22px;
  margin: 6px 0;
  overflow: hidden;
  border-radius: 5px;
}
.bar i,
.key {
  background: var(--color);
}
.key {
  display: inline-block;
  width: 9px;
  height: 9px;
  margin-right: 6px;
  border-radius: 2px;
}
.parts {
  padding-top: 8px;
  border-top: 1px solid var(--grid);
  font-size: 13px;
}

.controls {
  position: sticky;
  top: 0;
  z-index: 1;
  margin: 20px 0 -20px;
  padding: 8px 0;
  background: var(--page);
}
button,
input {
  padding: 4px 11px;
  background: var(--card);
  color: inherit;
  border: 1px solid var(--rule);
  border-radius: 6px;
  font: inherit;
  font-size: 13px;
}
button {
  cursor: pointer;
}
button[aria-pressed="true"] {
  border-color: var(--c0);
  color: var(--c0);
}
.controls .row:not(.legend) {
  gap: 6px;
}
.legend {
  gap: 0 12px;
  color: var(--muted);
  font-size: 12px;
}
.legend svg {
  margin-right: 4px;
  vertical-align: -2px;
}

.charts {
  display: grid;
  grid-template-columns: repeat(auto-fill, minmax(min(310px, 100%), 1fr));
  gap: 10px;
}
.chart {
  display: flex;
  flex-direction: column;
  gap: 3px;
  padding-bottom: 6px;
}
.chart > .spread {
  flex-wrap: nowrap;
  align-items: baseline;
}
.chart .last {
  flex: none;
  color: var(--muted);
}
.plot {
  flex: 1 0 150px;
  position: relative;
  touch-action: pan-y;
  user-select: none;
}
.minor .plot {
  flex-basis: 96px;
}
.plot svg {
  position: absolute;
  width: 100%;
  height: 100%;
}
@media (min-width: 700px) {
  .chart.large {
    grid-area: span 2 / span 2;
  }
}
.charts .chart.large:nth-last-child(2) {
  grid-row: auto;
}
.charts .chart.large:only-child {
  grid-column: 1 / -1;
}
svg text {
  fill: var(--muted);
  font-size: 11px;
}
.grid {
  stroke: var(--grid);
  shape-rendering: crispEdges;
}
.line {
  fill: none;
  stroke: var(--color);
  stroke-width: 1.6;
  stroke-linejoin: round;
}
.dots {
  stroke: var(--color);
  stroke-width: 5;
  stroke-linecap: round;
}
.band {
  fill: var(--color);
  fill-opacity: 0.16;
  stroke: var(--color);
  stroke-opacity: 0.45;
  stroke-width: 0.7;
}
.evaluation {
  fill: var(--c1);
}
.save {
  fill: var(--c2);
}
.restart {
  stroke: var(--c3);
  stroke-dasharray: 4 3;
}
.nonfinite {
  stroke: var(--bad);
  stroke-width: 1.5;
}
.cursor {
  stroke: var(--muted);
}
.selection {
  fill: var(--c0);
  fill-opacity: 0.12;
}
.focus {
  fill: var(--card);
  stroke: var(--color);
  stroke-width: 2;
}
#tooltip {
  position: fixed;
  z-index: 2;
  width: max-content;
  max-width: min(360px, 92vw);
  padding: 7px 10px;
  box-shadow: 0 4px 16px #0003;
  font-size: 12px;
  pointer-events: none;
}

.columns {
  display: grid;
  grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr));
  gap: 10px;
}
.columns .card {
  align-self: start;
}
.scrolls {
  overflow-x: auto;
}
table {
  width: 100%;
  border-collapse: collapse;
  font-size: 13px;
}
th,
td {
  padding: 4px 12px 4px 0;
  border-top: 1px solid var(--grid);
  text-align: left;
  vertical-align: top;
}
tr:first-child > * {
  border-top: 0;
}
td:first-child {
  width: 55%;
  color: var(--muted);
}
h3 + table,
summary + table {
  margin-top: 6px;
}
.scrolls :is(th, td) {
  width: auto;
  min-width: 120px;
  font-size: 14px;
}
summary {
  cursor: pointer;
  font-weight: 600;
}
.fold {
  margin-top: 10px;
}
.fold summary {
  color: var(--muted);
  font-size: 13px;
  font-weight: 400;
}
.fold summary b {
  color: var(--text);
  font-weight: 600;
}
.fold .charts {
  margin-top: 10px;
}
@media (max-width: 500px) {
  main {
    padding: 18px 12px;
  }
  h1 {
    font-size: 21px;
  }
  .tiles {
    grid-template-columns: repeat(2, minmax(0, 1fr));
  }
  .tiles b {
    font-size: 20px;
  }
  .controls {
    position: static;
  }
}
@media print {
  .controls button,
  .controls input {
    display: none;
  }
  .card {
    break-inside: avoid;
  }
}
/* The parts of the page that show a profile. */
nav a {
  color: var(--c0);
  font-size: 13px;
  text-decoration: none;
}
nav a:hover {
  text-decoration: underline;
}
.note {
  color: var(--muted);
  font-size: 12px;
}
p.note {
  margin-top: 8px;
}
.heading {
  margin-bottom: 8px;
}
.pair {
  display: grid;
  grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr));
  gap: 10px;
}
.number,
.list .number {
  text-align: right;
  white-space: nowrap;
}
.meter {
  display: flex;
  height: 10px;
}
.meter i {
  min-width: 1px;
  background: var(--color);
}
button.more {
  margin-top: 8px;
}
.head,
.list th {
  color: var(--muted);
  font-size: 12px;
  font-weight: 400;
}

.fall {
  --color: color-mix(in srgb, var(--c1) 55%, var(--card));
  display: grid;
  grid-template-columns: 410px 1fr 62px 66px 66px;
  align-items: center;
  gap: 0 8px;
}
.fall b {
  font-weight: 500;
}
.fall .note {
  margin-left: 4px;
}
.fall:is(.whole, .largest, .left) b {
  font-weight: 700;
}
.fall.whole {
  --color: var(--c7);
}
.fall.largest {
  --color: var(--c1);
}
.fall.left {
  --color: var(--c0);
}
.scale {
  display: flex;
  justify-content: space-between;
  padding-bottom: 2px;
}
.scale span {
  display: flex;
  justify-content: center;
  width: 0;
  white-space: nowrap;
}
.track {
  position: relative;
  align-self: stretch;
  min-height: 28px;
  background: linear-gradient(to right, var(--grid) 1px, transparent 1px) 0 0 / 25% 100%;
  box-shadow: 1px 0 var(--grid);
}
.track i {
  position: absolute;
  top: 5px;
  bottom: 5px;
  min-width: 1px;
  background: var(--color);
}
/* Each bar hangs from where the one above it ended. */
.fall:not(.whole) .track i::before {
  content: "";
  position: absolute;
  top: -10px;
  right: 0;
  height: 10px;
  border-right: 1px solid var(--c7);
}

.sideways {
  overflow-x: auto;
}
.list :is(th, td) {
  width: auto;
  padding: 4px 0 4px 16px;
  border-top: 0;
  color: inherit;
}
.list th {
  color: var(--muted);
  white-space: nowrap;
}
.list td {
  border-top: 1px solid var(--grid);
}
.list :is(th, td):first-child {
  padding-left: 0;
}
.list td.strong {
  font-weight: 600;
}
.list .gauge {
  width: 26%;
}
.predictions .list .gauge {
  width: 55%;
}
.list .meter {
  margin-top: 4px;
}
.operators .list .gauge {
  width: 12%;
  min-width: 90px;
  padding-left: 8px;
}
.operators .name {
  min-width: 170px;
}
.operators .owner {
  min-width: 215px;
  padding-left: 24px;
}
.list .source {
  display: block;
  color: var(--muted);
  font-size: 11px;
  overflow-wrap: anywhere;
}
.operators .list .shapes {
  width: 20%;
  min-width: 200px;
  color: var(--muted);
  font-size: 12px;
}
.shapes summary {
  font-weight: 400;
  list-style-position: outside;
}

.roofline .plot {
  height: 320px;
}
.roof {
  stroke: var(--text);
  stroke-width: 1.5;
  stroke-linecap: round;
}
.dot {
  fill: var(--color);
  fill-opacity: 0.5;
  stroke: var(--color);
}
.dot:hover {
  fill-opacity: 1;
}
.leader {
  stroke: var(--c7);
}
.label.strong {
  fill: var(--text);
}

.module {
  display: grid;
  grid-template-columns: minmax(0, 1fr) minmax(0, 1.2fr) 56px 76px 76px 110px;
  align-items: center;
  gap: 8px;
  padding: 3px 0;
  font-size: 13px;
  font-weight: 400;
}
.module.head {
  font-size: 12px;
}
.module:not(.head) {
  border-top: 1px solid var(--grid);
}
summary.module::-webkit-details-marker {
  display: none;
}
summary.module:hover {
  background: var(--grid);
}
.module .name {
  position: relative;
  margin-left: calc(var(--depth) * var(--indent));
  padding-left: 16px;
}
summary.module .name::before {
  content: "";
  position: absolute;
  top: 5px;
  left: 3px;
  border: 4.5px solid transparent;
  border-right: 0;
  border-left: 6px solid var(--muted);
}
[open] > summary.module .name::before {
  rotate: 90deg;
}
.tree {
  --indent: 18px;
}
.tree .more {
  margin: 2px 0 6px calc(var(--depth) * var(--indent) + 16px);
}

@media (max-width: 960px) {
  .fall {
    grid-template-columns: 190px 1fr 62px 66px 66px;
  }
  .fall .note {
    display: none;
  }
}
@media (max-width: 640px) {
  .fall {
    grid-template-columns: 1fr 44px 54px 54px;
    gap: 0 4px;
    font-size: 12px;
  }
  .track {
    order: 1;
    grid-column: 1 / -1;
    min-height: 16px;
    margin-bottom: 4px;
  }
  .track i {
    top: 2px;
    bottom: 2px;
  }
  .fall.head {
    align-items: end;
    margin-bottom: 6px;
  }
  .scale,
  .roomy,
  .fall:not(.whole) .track i::before {
    display: none;
  }
  .module {
    grid-template-columns: minmax(0, 1fr) 70px 44px;
  }
  .tree {
    --indent: 9px;
  }
}
@media print {
  .track i,
  .meter i {
    print-color-adjust: exact;
  }
}
.media {
  display: flex;
  flex-direction: column;
  align-self: start;
  gap: 6px;
}
.media > .spread {
  flex-wrap: nowrap;
  align-items: baseline;
}
.media .last {
  flex: none;
  color: var(--muted);
}
.media img {
  width: 100%;
  max-height: 420px;
  object-fit: contain;
}
.media svg {
  overflow: visible;
}
.media .enlarged {
  image-rendering: pixelated;
}
.media :is(p, .steps) {
  font-size: 12px;
}
.steps input {
  flex: 1;
  padding: 0;
  accent-color: var(--c0);
}
.faults {
  color: var(--bad);
}
.ridge {
  fill: color-mix(in srgb, var(--c0) 12%, var(--card));
  fill-opacity: 0.85;
  stroke: var(--c0);
  stroke-opacity: 0.5;
  stroke-width: 0.7;
}
.ridge.chosen {
  fill: var(--c0);
  fill-opacity: 0.45;
  stroke-opacity: 1;
  stroke-width: 1.2;
}

.cells {
  max-height: 80vh;
  overflow: auto;
}
.cells table {
  width: auto;
  border-collapse: separate;
  border-spacing: 2px;
}
.cells :is(th, td) {
  min-width: 38px;
  padding: 6px 8px;
  border: 0;
  text-align: center;
  vertical-align: middle;
  white-space: nowrap;
}
.cells th {
  position: sticky;
  background: var(--card);
  color: var(--muted);
  font-weight: 400;
}
.cells thead th {
  top: 0;
  vertical-align: bottom;
}
.cells tbody th {
  left: 0;
  text-align: right;
}
.upright span {
  writing-mode: sideways-lr;
}
.cells td {
  background: color-mix(in srgb, var(--cell, var(--c1)) var(--share), var(--page));
  border-radius: 4px;
}
.cells .hit {
  --cell: var(--c0);
}
.cells .recall {
  color: var(--muted);
}
)css";

inline constexpr std::string_view script = R"js(
// Elements, numbers and scales.

// Strings among the children become text nodes, so a user's names are never read as markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
function html(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  return fill(document.createElement(tag), classes.length ? {class: classes.join(' ')} : {}, children);
}
function svg(tag, attributes, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}
function colored(element, color) {
  element.style.setProperty('--color', `var(--c${color % 8})`);
  return element;
}
const swatch = color => colored(html('i.key'), color);

const shortened = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join('')}…` : text);
const whole = number => number.toLocaleString('en-US', {maximumFractionDigits: 0});
const rounded = (number, digits) => String(Number(number.toPrecision(digits)));

function compact(number, digits) {
  const size = Math.abs(number);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) {
    return number.toExponential(digits - 1).replace(/\.?0*e\+?/, 'e');
  }
  const power = size < 1e3 ? 0 : Math.floor(Math.log10(size) / 3);
  return rounded(number / 1e3 ** power, digits) + ['', 'k', 'M', 'B', 'T', 'P'][power];
}

function duration(seconds, digits = 4) {
  const size = Math.abs(seconds);
  if (size >= 1e9 || (size > 0 && size < 1e-3)) return `${compact(seconds, digits)} s`;
  if (size < 120) return `${rounded(seconds, digits)} s`;
  return size < 7200 ? `${rounded(seconds / 60, digits)} min` : `${rounded(seconds / 3600, digits)} h`;
}

// A function of a value and its digits, in the unit that the key's name tells.
function formatterFor(key) {
  if (/(^|_)(mfu|hfu|fraction|goodput)$/.test(key)) {
    return (value, digits) => (Math.abs(value) < 1e9 ? `${compact(value * 100, digits)}%` : compact(value, digits));
  }
  if (key === 'flops_per_second') return (value, digits) => compact(value, digits).replace('B', 'G');
  if (key.endsWith('_percent')) return (value, digits) => `${compact(value, digits)}%`;
  const isWrittenOut = (value, digits) => digits >= 6 && Math.abs(value) >= 1e3 && Math.abs(value) < 1e12;
  return (value, digits) => (isWrittenOut(value, digits) ? value.toLocaleString('en-US') : compact(value, digits));
}

const roundStep = least => {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 2.5, 5].find(factor => power * factor >= least) ?? 10);
};
const roundWholeStep = least => (least <= 1 ? 1 : least > 2 && least <= 5 ? 5 : roundStep(least));
function roundTimeStep(least) {
  const [unit, factors] = least > 1800 ? [3600, [1, 2, 3, 6, 12]] : [60, [0.25, 0.5, 1, 2, 5, 10, 15, 30]];
  if (least <= 10) return roundStep(least);
  return unit * (factors.find(factor => unit * factor >= least) ?? roundStep(least / unit));
}

// Maps [low, high] onto [from, to]. Halves are taken so that no difference of two doubles overflows.
function linearScale(low, high, from, to, count, chooseStep = roundStep) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  if (high / 2 - low / 2 <= size * 1e-12 || size < 1e-300) return {at: () => (from + to) / 2, ticks: [low], digits: 4};
  const step = chooseStep(high / count - low / count);
  const first = Math.ceil(low / step - 1e-9);
  return {
    at: value => from + (to - from) * ((value / 2 - low / 2) / (high / 2 - low / 2)),
    valueAt: place => low + ((high - low) * (place - from)) / (to - from),
    ticks: Array.from({length: Math.floor(high / step + 1e-9) - first + 1}, (_, i) => (first + i) * step),
    digits: Math.min(15, Math.max(3, Math.ceil(Math.log10(size / step)) + 2)),
  };
}

function logScale(low, high, from, to, count) {
  const decades = Math.log10(high) - Math.log10(low);
  const inner = linearScale(Math.log10(low), Math.log10(high), from, to, count, roundWholeStep);
  const at = value => inner.at(Math.log10(value));
  if (decades < 1) return {...linearScale(low, high, from, to, count), at};
  const powers = decades < 2.5 ? [0, 1, 2, 3].map(i => Math.floor(Math.log10(low)) + i) : inner.ticks;
  const ticks = powers.flatMap(power => (decades < 2.5 ? [1, 3] : [1]).map(factor => factor * 10 ** power));
  return {at, ticks: ticks.filter(tick => tick >= low && tick <= high), digits: 3};
}

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}
// Draws one chart.

// What the controls choose, for all charts. `range` and `zoom` are by axis: step or time.
const view = {axis: 'step', log: false, range: {}, zoom: {}};

// A point stands for one record, or for the records from step `first` to `step`. `mean` is null where none was finite.
function pointsOf(run, series) {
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
function drawMarks(kind, places, frame) {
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

function draw(chart) {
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
// Values on hover, and zooming by a drag.

const tooltip = Object.assign(html('div.card'), {id: 'tooltip', hidden: true});
const markNames = {evaluation: 'evaluation', save: 'save', restart: 'restart', nonfinite: 'NaN or infinite'};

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

function followPointer(chart, onZoom) {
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
// Finds the charts that say nothing new: those that are flat, and those that repeat another up to scale.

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
function markDullCharts(charts, alone) {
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
// Sorts the keys into charts and sections, under their controls.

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

function chartSections(runs) {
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
// Bars and tables for the lists of a profile.

// Each piece is a length from 0 to 1, and a colour.
function meter(...pieces) {
  const drawn = ([length, color]) => {
    const piece = colored(html('i'), color);
    piece.style.width = `${length * 100}%`;
    return piece;
  };
  return html('span.meter', pieces.filter(([length]) => length > 0).map(drawn));
}

// Each entry is a colour and its meaning.
function colorLegend(...entries) {
  return html(
    'span.row.legend',
    entries.map(([color, meaning]) => html('span', swatch(color), meaning)),
  );
}

const cardHeading = (title, note) => html('div.row.spread.heading', html('h3', title), note);
const leftOutNote = count => count > 0 && html('p.note', `The page has no room for ${whole(count)} more.`);

// Each column is a heading, the classes of its cells, and a function from a row to a cell's content.
// Rows past the first `most` are behind a button.
function listTable(columns, {rows, left_out: leftOut}, most) {
  const line = (tag, contentOf) =>
    html(
      'tr',
      columns.map(([heading, classes, content]) => html(tag + classes, contentOf(heading, content))),
    );
  const lines = rows.map(row => line('td', (_heading, content) => content(row)));
  const head = line('th', heading => heading);
  const table = html('div.sideways', html('table.list', html('thead', head), html('tbody', lines)));
  const folded = lines.length > most + 2 ? lines.slice(most) : [];
  const button = html('button.more');
  const show = isOpen => {
    for (const each of folded) each.hidden = !isOpen;
    button.textContent = isOpen ? 'Show fewer' : `Show ${whole(folded.length)} more`;
    button.setAttribute('aria-expanded', isOpen);
    button.onclick = () => show(!isOpen);
  };
  show(false);
  return [table, folded.length > 0 && button, leftOutNote(leftOut)];
}
// The tree of modules. A module's children are drawn when it is first opened.

const [forwardColor, backwardColor] = [6, 3];
const mostSiblings = 16;
const deepestIndent = 12;

// The rows come heaviest first, so each list of children is in that order too.
function moduleRoots(rows) {
  const top = {children: [], depth: -1};
  const byPlace = new Map([[null, top]]);
  for (const [place, parentPlace, name, type, forward, backward, ...figures] of rows) {
    const parent = byPlace.get(parentPlace);
    const node = {place, name, type, forward, backward, figures, children: [], depth: parent.depth + 1};
    byPlace.set(place, node);
    parent.children.push(node);
  }
  return top.children;
}

function indented(element, depth) {
  element.style.setProperty('--depth', Math.min(depth, deepestIndent));
  return element;
}

const moduleFigures = texts => texts.map((text, i) => html(`span.number${i > 0 ? '.roomy' : ''}`, text));

function moduleBranch(node, isOnHeaviestPath) {
  const name = node.name ? [node.name, ' ', html('span.muted', node.type)] : html('span.muted', 'its own operators');
  const cells = [
    indented(html('span.name', name), node.depth),
    meter([node.forward, forwardColor], [node.backward, backwardColor]),
    moduleFigures(node.figures),
  ];
  if (node.children.length === 0) return html('div.module', cells);
  const branch = html('details', html('summary.module', cells));
  const drawChildren = () => {
    if (branch.children.length === 1) fill(branch, {}, moduleBranches(node.children, isOnHeaviestPath));
  };
  branch.firstChild.onclick = drawChildren;
  branch.ontoggle = drawChildren;
  if (isOnHeaviestPath && node.depth < deepestIndent) {
    drawChildren();
    branch.open = true;
  }
  return branch;
}

// In the model's order. Of very many, the lighter ones follow on request.
function moduleBranches(nodes, isOnHeaviestPath) {
  const inOrder = some => [...some].sort((a, b) => a.place - b.place);
  const count = nodes.length > mostSiblings + 2 ? mostSiblings : nodes.length;
  const drawn = new Map(
    nodes.slice(0, count).map((node, i) => [node, moduleBranch(node, isOnHeaviestPath && i === 0)]),
  );
  const list = html(
    'div',
    inOrder(drawn.keys()).map(node => drawn.get(node)),
  );
  if (count === nodes.length) return [list];
  const more = indented(html('button.more', `Show ${whole(nodes.length - count)} lighter modules`), nodes[0].depth);
  more.onclick = () => {
    for (const node of inOrder(nodes)) list.append(drawn.get(node) ?? moduleBranch(node, false));
    // The focus would be lost with the button.
    (list.querySelector('summary') ?? list.parentElement.querySelector('summary'))?.focus({preventScroll: true});
    more.remove();
  };
  return [list, more];
}

// Enter and the space bar open a module by themselves. The arrows move, open and close.
function moveInTree(event) {
  const {currentTarget: tree, target, key} = event;
  const stops = [...tree.querySelectorAll('summary, button')].filter(
    stop => !(stop.matches('summary') ? stop.parentElement : stop).parentElement.closest('details:not([open])'),
  );
  const branch = target.matches('summary') ? target.parentElement : null;
  if (key === 'ArrowDown' || key === 'ArrowUp') stops[stops.indexOf(target) + (key === 'ArrowUp' ? -1 : 1)]?.focus();
  else if (branch && key === (branch.open ? 'ArrowLeft' : 'ArrowRight')) target.click();
  else if (key === 'ArrowLeft') (branch ?? target).parentElement.closest('details')?.firstChild.focus();
  else return;
  event.preventDefault();
}

function moduleTree({rows, left_out: leftOut}) {
  const tree = html(
    'div.tree',
    html(
      'div.module.head',
      html('span', 'Module'),
      html('span'),
      moduleFigures(['Share', 'Forward', 'Backward', 'Rate']),
    ),
    moduleBranches(moduleRoots(rows), true),
  );
  tree.onkeydown = event => !event.altKey && !event.metaKey && moveInTree(event);
  return html(
    'div.card',
    cardHeading(
      'Time in a step, with all that a module holds',
      colorLegend([forwardColor, 'forward'], [backwardColor, 'backward']),
    ),
    tree,
    leftOutNote(leftOut),
  );
}
// Operators as dots under their roof, on two logarithmic axes.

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
function rooflines(operators, {peak, bandwidth}) {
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
// What tt::Profile saw inside the step. ../profile_page.hpp makes its data.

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

function waterfallCard({waterfall, basis}) {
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

function operatorsCard(operators) {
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

function memoryCards({memory, predictions}) {
  const cards = [memory.rows.length > 0 && heldCard(memory), predictions.length > 0 && predictionsCard(predictions)];
  return cards.some(Boolean) && html('div.pair', cards);
}

function waitsCard(waits) {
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
// Images, histograms and confusion matrices. ../media_page.hpp makes their data.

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

function imageCard(series, _position, all) {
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
function histogramCard(series, _position, all) {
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
function matrixCard(series, _position, all) {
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
// Lays out the page of one run, or of a comparison. ../page.hpp makes its data.

const tones = {finished: 'good', running: 'live', killed: 'warn', failed: 'bad', died: 'bad'};
const verdictTones = {ok: 'good', inconclusive: 'warn', FAILED: 'bad'};
const phaseColors = new Map([
  ['step', 0],
  ['data', 1],
  ['evaluate', 2],
  ['checkpoint', 3],
  ['callbacks', 4],
  ['other', 7],
]);

const section = (title, ...content) => html('section', html('h2', title), html('div.stack', content));
const pill = run => html(`span.pill.${tones[run.status]}`, run.status);
const notice = (tone, text) => html(`p.card.notice${tone ? `.${tone}` : ''}`, text);
const table = rows =>
  html(
    'table',
    rows.map(row =>
      html(
        'tr',
        row.map(cell => html('td', cell)),
      ),
    ),
  );

function findingCard([title, gain, evidence, advice], owner) {
  return html(
    'div.card.notice.warn.finding',
    html('div.row.spread', html('h3', owner ? `${owner}: ${title}` : title), gain && html('strong', gain)),
    html('p', evidence),
    html('p.muted', advice),
  );
}

// Each entry of `time` is a name, its share, and the two as texts.
function ledgerCard(run, heading) {
  let named = 0;
  const entries = run.time.map(([name, share, percent, seconds]) => {
    return {name, share, percent, seconds, color: phaseColors.get(name) ?? 5 + (named++ % 2)};
  });
  const segments = entries
    .filter(entry => entry.share >= 0.0005)
    .map(entry => {
      const segment = colored(html('i'), entry.color);
      segment.style.flex = `${entry.share * 100} 0 1px`;
      return fill(segment, {title: `${entry.name}: ${entry.percent}, ${entry.seconds}`}, []);
    });
  const figure = (name, percent, seconds) => [name, ' ', html('b', percent), ' ', html('span.muted', seconds)];
  const parts = (title, all) =>
    all.length > 0 &&
    html(
      'div.row.parts',
      html('span.muted', title),
      all.map(([name, , percent, seconds]) => html('span', figure(name, percent, seconds))),
    );
  return html(
    'div.card.stack.ledger',
    html(
      'div',
      heading,
      html('div.bar', segments),
      html(
        'div.row',
        entries.map(entry => html('span', swatch(entry.color), figure(entry.name, entry.percent, entry.seconds))),
      ),
    ),
    parts('Of step:', run.step_parts),
    parts('Of callbacks:', run.callback_times),
  );
}

// The sections on what is inside the step, each with an id to link to.
function profileSections(profile) {
  const {operators, roofs, modules, waits} = profile;
  const parts = [
    ['Operators', operators.rows.length > 0 && [operatorsCard(operators), rooflines(operators.rows, roofs)]],
    ['Modules', modules.rows.length > 0 && moduleTree(modules)],
    ['Memory', memoryCards(profile)],
    ['Waits for the device', waits.rows.length > 0 && waitsCard(waits)],
  ];
  return parts
    .filter(([, content]) => content)
    .map(([title, content]) => fill(section(title, content), {id: title.split(' ')[0].toLowerCase()}, []));
}

function mediaSections({confusion_matrix: matrices, image: images, histogram: histograms}) {
  const cards = [...images.map(imageCard), ...histograms.map(histogramCard)];
  const title = images.length === 0 ? 'Histograms' : histograms.length === 0 ? 'Images' : 'Images and histograms';
  return [
    matrices.length > 0 && section('Confusion matrix', matrices.map(matrixCard)),
    cards.length > 0 && section(title, html('div.charts', cards)),
  ];
}

// A profile makes the page long, and puts the charts far down.
function linksTo(targets) {
  const link = ({id}) => fill(html('a'), {href: `#${id}`}, [id[0].toUpperCase() + id.slice(1)]);
  return html('nav.row', targets.map(link));
}

function runPage(run) {
  const inside = run.profile ? profileSections(run.profile) : [];
  const charts = run.series.length > 0 ? chartSections([run]) : section('Charts', chartSections([run]));
  charts.id = 'charts';
  const tile = ([name, value, detail]) =>
    html('div.card', html('span.muted', name), html('b', value), html('small.muted', detail));
  const listed = ([title, rows]) => rows.length > 0 && html('div.card', html('h3', title), table(rows));
  const folded = (title, rows) => rows.length > 0 && html('details.card', html('summary', title), table(rows));
  const hasSettings = run.settings.some(([, rows]) => rows.length > 0);
  return [
    html(
      'header.stack',
      html('div.row', html('h1', run.name), pill(run)),
      html('div.row.spread', html('p.muted', run.facts.join(' · ')), inside.length > 0 && linksTo([...inside, charts])),
    ),
    html(
      'div.stack',
      run.ending && notice(tones[run.status], run.ending),
      html('div.tiles', run.figures.map(tile)),
      run.notes.map(note => notice('', note)),
    ),
    run.profile?.waterfall && section(run.profile.waterfall.title, waterfallCard(run.profile)),
    (run.step > 0 || run.warnings.length > 0) &&
      section(
        'Findings',
        run.findings.map(finding => findingCard(finding)),
        run.without_findings && notice(...run.without_findings),
        folded(
          `Warnings (${run.warnings.length})`,
          run.warnings.map(warning => [warning]),
        ),
      ),
    run.time.length > 0 && section('Where the time went', ledgerCard(run)),
    inside,
    charts,
    run.media && mediaSections(run.media),
    run.texts.length > 0 && section('Logged text', html('div.card', table(run.texts))),
    (hasSettings || run.summary.length > 0) &&
      section(
        'Configuration and machine',
        html('div.columns', run.settings.map(listed)),
        folded('Every figure of the summary', run.summary),
      ),
  ];
}

function comparisonPage({title, runs, baseline, headings, figures, differences, verdicts}) {
  // A group of repeats has no one colour.
  const name = (heading, position) => html('span', headings.length === runs.length && swatch(position), heading);
  const sideBySide = rows => {
    const body = table(rows);
    body.prepend(
      html(
        'tr',
        html('th'),
        headings.map((heading, position) => html('th', name(heading, position))),
      ),
    );
    return html('div.card.scrolls', body);
  };
  const findings = runs.flatMap(run => run.findings.map(finding => findingCard(finding, run.name)));
  const ledgers = runs.flatMap(run => (run.time.length > 0 ? [ledgerCard(run, html('h3', run.name))] : []));
  return [
    html('header.stack', html('h1', title), html('p.muted', `Changes are from ${baseline}, with 90% intervals.`)),
    html(
      'div.stack',
      verdicts.map(([result, text]) => notice(verdictTones[result], text)),
      sideBySide(figures),
      runs.map(run => run.notes.map(note => notice('', `${run.name}: ${note}`))),
    ),
    section('Settings that differ', differences.length > 0 ? sideBySide(differences) : html('p.card.muted', 'None.')),
    findings.length > 0 && section('Findings', findings),
    ledgers.length > 0 && section('Where the time went', ledgers),
    runs.some(run => run.series.length > 0) && chartSections(runs),
  ];
}

const data = JSON.parse(document.getElementById('data').textContent);
document.title = `${data.title} · torchtally`;
document.body.append(
  html(
    'main',
    data.runs.length === 1 ? runPage(data.runs[0]) : comparisonPage(data),
    html(
      'footer',
      'Made by torchtally. Where a chart has more records than room, its line is their mean and its ',
      'band reaches their extremes.',
    ),
  ),
  tooltip,
);
)js";

}  // namespace torchtally::detail::report_assets

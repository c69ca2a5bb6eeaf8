// Elements, numbers and scales.

// Strings among the children become text nodes, so a user's names are never read as markup.
export function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  return fill(document.createElement(tag), classes.length ? {class: classes.join(' ')} : {}, children);
}
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}
export function colored(element, color) {
  element.style.setProperty('--color', `var(--c${color % 8})`);
  return element;
}
export const swatch = color => colored(html('i.key'), color);

export const shortened = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join('')}…` : text);
export const whole = number => number.toLocaleString('en-US', {maximumFractionDigits: 0});
const rounded = (number, digits) => String(Number(number.toPrecision(digits)));

export function compact(number, digits) {
  const size = Math.abs(number);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) {
    return number.toExponential(digits - 1).replace(/\.?0*e\+?/, 'e');
  }
  const power = size < 1e3 ? 0 : Math.floor(Math.log10(size) / 3);
  return rounded(number / 1e3 ** power, digits) + ['', 'k', 'M', 'B', 'T', 'P'][power];
}

export function duration(seconds, digits = 4) {
  const size = Math.abs(seconds);
  if (size >= 1e9 || (size > 0 && size < 1e-3)) return `${compact(seconds, digits)} s`;
  if (size < 120) return `${rounded(seconds, digits)} s`;
  return size < 7200 ? `${rounded(seconds / 60, digits)} min` : `${rounded(seconds / 3600, digits)} h`;
}

// A function of a value and its digits, in the unit that the key's name tells.
export function formatterFor(key) {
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
export const roundWholeStep = least => (least <= 1 ? 1 : least > 2 && least <= 5 ? 5 : roundStep(least));
export function roundTimeStep(least) {
  const [unit, factors] = least > 1800 ? [3600, [1, 2, 3, 6, 12]] : [60, [0.25, 0.5, 1, 2, 5, 10, 15, 30]];
  if (least <= 10) return roundStep(least);
  return unit * (factors.find(factor => unit * factor >= least) ?? roundStep(least / unit));
}

// Maps [low, high] onto [from, to]. Halves are taken so that no difference of two doubles overflows.
export function linearScale(low, high, from, to, count, chooseStep = roundStep) {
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

export function logScale(low, high, from, to, count) {
  const decades = Math.log10(high) - Math.log10(low);
  const inner = linearScale(Math.log10(low), Math.log10(high), from, to, count, roundWholeStep);
  const at = value => inner.at(Math.log10(value));
  if (decades < 1) return {...linearScale(low, high, from, to, count), at};
  const powers = decades < 2.5 ? [0, 1, 2, 3].map(i => Math.floor(Math.log10(low)) + i) : inner.ticks;
  const ticks = powers.flatMap(power => (decades < 2.5 ? [1, 3] : [1]).map(factor => factor * 10 ** power));
  return {at, ticks: ticks.filter(tick => tick >= low && tick <= high), digits: 3};
}

export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

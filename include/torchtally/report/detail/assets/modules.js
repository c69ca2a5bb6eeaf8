// The tree of modules. A module's children are drawn when it is first opened.

import {fill, html, whole} from './basics.js';
import {cardHeading, colorLegend, leftOutNote, meter} from './lists.js';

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

export function moduleTree({rows, left_out: leftOut}) {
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

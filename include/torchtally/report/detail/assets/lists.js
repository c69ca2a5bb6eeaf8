// Bars and tables for the lists of a profile.

import {colored, html, swatch, whole} from './basics.js';

// Each piece is a length from 0 to 1, and a colour.
export function meter(...pieces) {
  const drawn = ([length, color]) => {
    const piece = colored(html('i'), color);
    piece.style.width = `${length * 100}%`;
    return piece;
  };
  return html('span.meter', pieces.filter(([length]) => length > 0).map(drawn));
}

// Each entry is a colour and its meaning.
export function colorLegend(...entries) {
  return html(
    'span.row.legend',
    entries.map(([color, meaning]) => html('span', swatch(color), meaning)),
  );
}

export const cardHeading = (title, note) => html('div.row.spread.heading', html('h3', title), note);
export const leftOutNote = count => count > 0 && html('p.note', `The page has no room for ${whole(count)} more.`);

// Each column is a heading, the classes of its cells, and a function from a row to a cell's content.
// Rows past the first `most` are behind a button.
export function listTable(columns, {rows, left_out: leftOut}, most) {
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

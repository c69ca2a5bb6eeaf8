// Lays out the page of one run, or of a comparison. ../page.hpp makes its data.

import {colored, fill, html, swatch} from './basics.js';
import {chartSections} from './charts.js';
import {histogramCard, imageCard, matrixCard} from './media.js';
import {moduleTree} from './modules.js';
import {tooltip} from './pointer.js';
import {memoryCards, operatorsCard, waitsCard, waterfallCard} from './profile.js';
import {rooflines} from './roofline.js';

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

#pragma once

#include <string_view>

namespace torchtally::detail::report_assets {

inline constexpr std::string_view style = R"css(
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --text: #1a2029; --muted: #5d6775; --rule: #e1e5ea; --grid: #edf0f3;
  --good: #15773c; --warn: #9a5b00; --bad: #c22a2a;
  --c0: #2767d9; --c1: #e0700d; --c2: #12947a; --c3: #9050d0; --c4: #d2417f; --c5: #8d8110; --c6: #1a97bd;
  --c7: #8993a1;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #101318; --card: #191d25; --text: #e6e9ee; --muted: #98a2b1; --rule: #2b313c; --grid: #242a34;
    --good: #56cd85; --warn: #f0b34e; --bad: #ff7b74;
    --c0: #619bff; --c1: #f79d4b; --c2: #3ccaa9; --c3: #b98bf0; --c4: #f27bb0; --c5: #cfc250; --c6: #55c5e8;
    --c7: #7b8594;
  }
}
* { box-sizing: border-box; min-width: 0; }
[hidden] { display: none !important; }
body {
  margin: 0; background: var(--page); color: var(--text); overflow-wrap: anywhere;
  font: 14px/1.45 Inter, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif;
  font-variant-numeric: tabular-nums;
}
main, noscript { display: block; max-width: 1240px; margin: 0 auto; padding: 28px 24px 40px; }
h1 { margin: 0; font-size: 26px; line-height: 1.2; letter-spacing: -.01em; }
h2 { margin: 28px 0 10px; font-size: 17px; }
h3 { margin: 0; font-size: 14px; font-weight: 600; }
p { margin: 0; }
pre { overflow-x: auto; }
.muted, footer { color: var(--muted); }
footer { margin-top: 28px; font-size: 12px; }
.row { display: flex; flex-wrap: wrap; align-items: center; gap: 6px 14px; }
.spread { justify-content: space-between; }
.stack { display: grid; gap: 10px; }
.card { margin: 0; padding: 12px 14px; background: var(--card); border: 1px solid var(--rule); border-radius: 9px; }
.good { --tone: var(--good); } .warn { --tone: var(--warn); } .bad { --tone: var(--bad); } .live { --tone: var(--c0); }
.pill {
  padding: 1px 10px; border: 1px solid; border-radius: 11px; color: var(--tone); font-size: 12px; font-weight: 600;
}
.notice { border-left: 4px solid var(--tone, var(--c7)); white-space: pre-line; }
.notice p + p, .notice .row + p { margin-top: 3px; }
.notice strong { color: var(--tone); }
header.stack { gap: 6px; margin-bottom: 16px; }

.tiles { display: flex; flex-wrap: wrap; gap: 10px; }
.tiles .card { flex: 1 1 150px; max-width: 300px; }
.tiles b { display: block; font-size: 24px; font-weight: 600; line-height: 1.3; letter-spacing: -.01em; }
.tiles small { font-size: 12px; }

.bar { display: flex; gap: 2px; height: 22px; margin: 6px 0; overflow: hidden; border-radius: 5px; }
.bar i, .key { background: var(--color); }
.key { display: inline-block; width: 9px; height: 9px; margin-right: 6px; border-radius: 2px; }
.parts { padding-top: 8px; border-top: 1px solid var(--grid); font-size: 13px; }

.controls { position: sticky; top: 0; z-index: 1; margin: 20px 0 -20px; padding: 8px 0; background: var(--page); }
button, input {
  padding: 4px 11px; background: var(--card); color: inherit; border: 1px solid var(--rule); border-radius: 6px;
  font: inherit; font-size: 13px;
}
button { cursor: pointer; }
button[aria-pressed=true] { border-color: var(--c0); color: var(--c0); }
.controls .row:not(.legend) { gap: 6px; }
.legend { gap: 0 12px; color: var(--muted); font-size: 12px; }
.legend svg { margin-right: 4px; vertical-align: -2px; }

.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(310px, 100%), 1fr)); gap: 10px; }
.chart { display: flex; flex-direction: column; gap: 3px; padding-bottom: 6px; }
.chart > .spread { flex-wrap: nowrap; align-items: baseline; }
.chart .last { flex: none; color: var(--muted); }
.plot { flex: 1 0 150px; position: relative; touch-action: pan-y; user-select: none; }
.minor .plot { flex-basis: 96px; }
.plot svg { position: absolute; width: 100%; height: 100%; }
@media (min-width: 700px) { .chart.large { grid-area: span 2 / span 2; } }
.charts .chart.large:only-child { grid-column: 1 / -1; }
svg text { fill: var(--muted); font-size: 11px; }
.grid { stroke: var(--grid); shape-rendering: crispEdges; }
.line { fill: none; stroke: var(--color); stroke-width: 1.6; stroke-linejoin: round; }
.dots { stroke: var(--color); stroke-width: 5; stroke-linecap: round; }
.band { fill: var(--color); fill-opacity: .16; stroke: var(--color); stroke-opacity: .45; stroke-width: .7; }
.evaluation { fill: var(--c1); } .save { fill: var(--c2); }
.restart { stroke: var(--c3); stroke-dasharray: 4 3; } .nonfinite { stroke: var(--bad); stroke-width: 1.5; }
.cursor { stroke: var(--muted); } .selection { fill: var(--c0); fill-opacity: .12; }
.focus { fill: var(--card); stroke: var(--color); stroke-width: 2; }
#tooltip {
  position: fixed; z-index: 2; width: max-content; max-width: min(360px, 92vw); padding: 7px 10px;
  box-shadow: 0 4px 16px #0003; font-size: 12px; pointer-events: none;
}

.columns { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr)); gap: 10px; }
.columns .card { align-self: start; }
.scrolls { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13px; }
th, td { padding: 4px 12px 4px 0; border-top: 1px solid var(--grid); text-align: left; vertical-align: top; }
tr:first-child > * { border-top: 0; }
td:first-child { width: 55%; color: var(--muted); }
h3 + table, summary + table { margin-top: 6px; }
.scrolls :is(th, td) { width: auto; min-width: 120px; font-size: 14px; }
summary { cursor: pointer; font-weight: 600; }
@media (max-width: 500px) {
  main { padding: 18px 12px; }
  h1 { font-size: 21px; }
  .tiles .card { max-width: none; }
  .tiles b { font-size: 20px; }
  .controls { position: static; }
}
@media print { .controls button, .controls input { display: none; } .card { break-inside: avoid; } }
)css";

}  // namespace torchtally::detail::report_assets

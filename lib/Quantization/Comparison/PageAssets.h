// The style sheet and the script of the comparison page. Neither holds anything of the user's.
#pragma once

#include <string_view>

namespace qc {

inline constexpr std::string_view pageStyle = R"css(
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2430; --faint: #5f6b7a; --rule: #e2e6ec;
  --band: #e6effb; --blue: #2563b8; --orange: #d95f0e; --red: #d1242f; --mark: #fff4d6 }
@media (prefers-color-scheme: dark) { :root { --paper: #14181e; --ink: #e3e8ef; --faint: #98a3b1;
  --rule: #2b323c; --band: #1d2c42; --blue: #6ea8fe; --orange: #ff9f55; --red: #ff7078; --mark: #3a3318 } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1360px; margin: 0 auto; padding: 20px 24px 60px }
h1 { font-size: 21px; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 16px; margin: 24px 0 6px }
p { margin: 4px 0 }
a { color: var(--blue) }
small, .note, th { color: var(--faint) }
small { display: block; font-size: 12px; font-weight: 400 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: 4px 7px; border-bottom: 1px solid var(--rule); white-space: nowrap }
th { font-weight: 600; white-space: normal; position: sticky; top: 0; background: var(--paper) }
th button { all: unset; cursor: pointer }
th button:focus-visible { outline: 2px solid var(--blue) }
th[aria-sort] { color: var(--ink) }
th[aria-sort=ascending] button::after { content: " \2191" }
th[aria-sort=descending] button::after { content: " \2193" }
.text { text-align: left }
.name { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 160px }
#layers .name { width: 32% }
.worst { color: var(--orange); font-weight: 700 }
tr { scroll-margin-top: 35vh }
tr:target { background: var(--mark) }
input { font: inherit; padding: 4px 8px; width: 300px; max-width: 90%; margin: 4px 0 }
figure { margin: 0 }
.drifts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr)); gap: 8px 32px }
.key { display: inline-block; width: 16px; margin: 0 6px 0 14px; vertical-align: middle; border-top: 2px solid var(--blue) }
.key:first-child { margin-left: 0 }
.key.inherited { border-top: 2px dashed var(--faint) }
.key.caused { width: 0; border: 4px solid var(--orange); border-radius: 50% }
svg { display: block }
svg text { fill: var(--faint); font-size: 12px }
polyline { fill: none; stroke: var(--blue); stroke-width: 2; stroke-linejoin: round }
polyline.inherited { stroke: var(--faint); stroke-width: 1; stroke-dasharray: 3 3 }
circle { fill: var(--orange); stroke: transparent; stroke-width: 6 }
circle:hover { stroke: var(--orange) }
circle.harmless { fill: var(--faint); opacity: .35 }
.grid { stroke: var(--rule) }
.histogram { width: 244px; height: 42px }
.histogram text { font-size: 10px }
.range { fill: var(--band); stroke: var(--blue); stroke-opacity: .35 }
.kept { stroke: var(--blue); stroke-width: 3 }
.clipped { stroke: var(--red); stroke-width: 3 }
)css";

/// Sorts and filters the table of layers. Without scripts, the page lacks only that.
inline constexpr std::string_view pageScript = R"js(
const table = document.getElementById("layers"), filter = document.getElementById("filter");
const rows = [...table.tBodies[0].rows], heads = [...table.tHead.rows[0].cells];
const show = () => {
  const wanted = filter.value.toLowerCase();
  for (const row of rows)
    row.hidden = !(row.cells[1].textContent + " " + row.cells[2].textContent).toLowerCase().includes(wanted);
};
filter.oninput = show;
for (const link of document.querySelectorAll("a"))
  link.addEventListener("click", () => { filter.value = ""; show(); });
heads.forEach((head, column) => head.querySelector("button")?.addEventListener("click", () => {
  const first = head.dataset.first, other = first == "ascending" ? "descending" : "ascending";
  const order = head.getAttribute("aria-sort") == first ? other : first;
  heads.forEach(each => each.removeAttribute("aria-sort"));
  head.setAttribute("aria-sort", order);
  const key = row => Number(row.cells[column].dataset.key);
  const sorted = [...rows].sort((a, b) => (key(a) - key(b)) * (order == "ascending" ? 1 : -1));
  sorted.forEach(row => table.tBodies[0].append(row));
}));
)js";

} // namespace qc

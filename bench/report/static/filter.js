"use strict";

// The filter. `data-name` holds an element's names, one a line. The element stays if one of its names holds the typed
// text, or if an element around it or within it does. So a workload keeps its whole section, and a variant keeps its rows
// with the headings above them. An element without `data-name` stays as long as its parent does.

const filterBox = document.querySelector("#filter");

function applyFilter() {
  const typed = filterBox.value.trim();
  const wanted = typed.toLowerCase();
  const elements = [...document.querySelectorAll("[data-name]")];
  const around = (element) => element.parentElement.closest("[data-name]");
  const matching = new Set();
  const kept = new Set();
  for (const element of elements) {
    if (!element.dataset.name.toLowerCase().includes(wanted) && !matching.has(around(element))) continue;
    matching.add(element);
    for (let each = element; each && !kept.has(each); each = around(each)) kept.add(each);
  }
  for (const element of elements) element.hidden = !kept.has(element);
  for (const box of document.querySelectorAll(".tally div")) {
    const number = box.querySelectorAll("[data-name]:not([hidden])").length;
    box.querySelector("b").textContent = number || "none";
    box.className = number ? box.dataset.look : "";
  }
  document.querySelector("#filtered").textContent =
    !typed ? "" : kept.size ? `Showing only what has “${typed}” in its name.` : `Nothing here has “${typed}” in its name.`;
  refreshCharts();
}

// The text is kept in the browser's history, so that Back brings back the box and the page together.
const rememberFilter = () => history.replaceState({ filter: filterBox.value }, "");

filterBox.addEventListener("input", () => {
  const topOfMatches = document.querySelector("#top").getBoundingClientRect().bottom + scrollY;
  const top = Math.min(scrollY, topOfMatches);
  applyFilter();
  rememberFilter();
  scrollTo({ top });
});
addEventListener("hashchange", rememberFilter);

filterBox.value = history.state?.filter ?? "";
if (filterBox.value) applyFilter();

// A link must land on its target, even on one that the filter has hidden.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || !document.getElementById(link.hash.slice(1))?.closest("[hidden]")) return;
  filterBox.value = "";
  applyFilter();
  rememberFilter();
});

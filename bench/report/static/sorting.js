"use strict";

// Sorts a `.sortable` table by the column whose heading is pressed. A narrow screen has no headings, so it gets a menu.

function sortBy(table, heading, order) {
  const direction = order === "ascending" ? 1 : -1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const key = (row) => {
    const cell = row.cells[heading.cellIndex];
    if (!("value" in cell.dataset)) return cell.textContent.trim();
    return cell.dataset.value === "" ? null : Number(cell.dataset.value);
  };
  const body = table.tBodies[0];
  const keyed = [...body.rows].map((row) => [key(row), row]);
  // What was not measured goes last in both directions.
  keyed.sort(([a], [b]) =>
    a === null || b === null ? (a === null) - (b === null) : direction * (typeof a === "number" ? a - b : collator.compare(a, b)));
  body.append(...keyed.map(([, row]) => row));
}

function addSortMenu(table, headings) {
  const menu = Object.assign(document.createElement("select"), { className: "sorter", ariaLabel: "Sort the rows" });
  const choices = headings.flatMap((heading) => ["ascending", "descending"].map((order) => [heading, order]));
  menu.append(new Option("Sort by…"), ...choices.map(([heading, order]) => new Option(`${heading.textContent}, ${order}`)));
  menu.options[0].disabled = true;
  menu.selectedIndex = 0;
  menu.addEventListener("change", () => sortBy(table, ...choices[menu.selectedIndex - 1]));
  table.before(menu);
}

for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.querySelectorAll("th")];
  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => sortBy(table, heading, heading.ariaSort === "ascending" ? "descending" : "ascending"));
  }
  if (table.tBodies[0].rows.length > 1) addSortMenu(table, headings);
}

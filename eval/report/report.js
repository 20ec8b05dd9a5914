{% include "saving.js" %}

// Menus show one of several panels. After Back, the browser restores a menu's choice without an event.
for (const menu of document.querySelectorAll(".choice > label > select")) {
  const panels = menu.closest(".choice").querySelectorAll(":scope > div");
  const update = () => panels.forEach((panel, i) => (panel.hidden = i !== menu.selectedIndex));
  menu.addEventListener("change", update);
  window.addEventListener("pageshow", update);
}

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (!a.dataset.value) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const [x, y] = [a, b].map((cell) => Number(cell.dataset.value));
    // Missing values stay last, whichever the direction.
    return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
  });
  table.tBodies[0].append(...rows);
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("table:not(.paged) th")) sortBy(target.closest("th"));
});

// Paper cannot scroll, so a wide table is printed as several, each with the first column.
window.addEventListener("beforeprint", () => {
  for (const table of document.querySelectorAll(".sheet table")) {
    const blocks = blocksOf(table.rows[0].cells.length, MOST_COLUMNS);
    if (blocks.length === 1 || table.closest("[hidden]")) continue;
    for (const columns of blocks) {
      const part = table.cloneNode(true);
      part.className = "part";
      for (const row of part.rows) row.replaceChildren(...columns.map((column) => row.cells[column]));
      table.before(part);
    }
  }
});
window.addEventListener("afterprint", () => document.querySelectorAll("table.part").forEach((part) => part.remove()));

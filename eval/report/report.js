for (const menu of document.querySelectorAll(".choice > label > select")) {
  const panels = menu.closest(".choice").querySelectorAll(":scope > div");
  menu.addEventListener("change", () => panels.forEach((panel, i) => (panel.hidden = i !== menu.selectedIndex)));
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
  if (target.closest("th")) sortBy(target.closest("th"));
  if (target.dataset.clip) {
    const video = document.getElementById(target.dataset.clip);
    video.scrollIntoView({ block: "center" });
    video.currentTime = 0;
    video.play();
  }
});

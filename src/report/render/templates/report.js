
const table = document.getElementById("units");
const units = [...table.tBodies];
const headers = [...table.tHead.rows[0].cells];
const filter = document.getElementById("filter");

function showDetails(unit, isOpen) {
  unit.rows[1].hidden = !isOpen;
  unit.querySelector("button").setAttribute("aria-expanded", isOpen);
}

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const unit of units) {
    const names = [...unit.rows[0].cells].slice(0, 3);
    unit.hidden = !names.some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
  const shown = units.filter((unit) => !unit.hidden).length;
  document.getElementById("shown").textContent = wanted ? `${shown} of ${units.length}` : "";
}

function sortBy(column) {
  const sign = headers[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headers.forEach((header) => header.removeAttribute("aria-sort"));
  headers[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = (first, second) => {
    const [a, b] = [first, second].map((unit) => unit.rows[0].cells[column]);
    if (a.dataset.key && b.dataset.key) return sign * (a.dataset.key - b.dataset.key);
    // Cells without a figure go last in either direction.
    if (a.dataset.key || b.dataset.key) return a.dataset.key ? -1 : 1;
    return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  };
  table.append(...[...units].sort(compare));
}

filter.addEventListener("input", applyFilter);
headers.forEach((header, column) => header.querySelector("button").addEventListener("click", () => sortBy(column)));
for (const unit of units) {
  unit.querySelector("button").addEventListener("click", () => showDetails(unit, unit.rows[1].hidden));
}
for (const mark of document.querySelectorAll("[data-unit]")) {
  mark.addEventListener("click", () => {
    const unit = units[mark.dataset.unit];
    filter.value = "";
    applyFilter();
    showDetails(unit, true);
    unit.querySelector("button").focus();
    unit.scrollIntoView({ block: "center" });
  });
}

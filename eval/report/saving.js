// Saves tables as CSV and LaTeX, and figures as SVG. A cell is a string, or { text, note, isNumber, isBest }.

const [MOST_COLUMNS, MOST_ROWS] = [12, 24]; // that fit on a sheet of paper, headings included
const NUMBER = /^[-+]?\d+(\.\d+)?%?$/;

/** The indices of a table's columns or rows, in even blocks of at most `most`. Each block starts with 0. */
function blocksOf(count, most) {
  const rest = Array.from({ length: count - 1 }, (_, i) => i + 1);
  const blocks = Math.max(Math.ceil(rest.length / (most - 1)), 1);
  const size = Math.ceil(rest.length / blocks);
  return Array.from({ length: blocks }, (_, i) => [0, ...rest.slice(i * size, (i + 1) * size)]);
}

function readCell(cell) {
  const copy = cell.cloneNode(true);
  const note = copy.querySelector("small");
  note?.remove();
  const [isNumber, isBest] = ["n", "best"].map((name) => cell.classList.contains(name));
  return { text: copy.textContent.trim(), note: note?.textContent ?? "", isNumber, isBest };
}

function csvField({ text, isNumber }) {
  // A spreadsheet takes neither the page's minus sign nor its commas for part of a number.
  const number = isNumber ? text.replace("−", "-").replaceAll(",", "") : text;
  if (NUMBER.test(number)) return number;
  if (isNumber && text === "–") return "";
  const guard = /^(\s*[-=+@]|[\t\r])/.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

/** What stands small under a column's cells, such as intervals, gets a column of its own. */
function toCsv([head, ...body]) {
  const hasNotes = head.map((_, column) => body.some((row) => row[column].note));
  const headings = head.map(({ text, note }) => {
    const name = (note ? `${text} (${note})` : text).replaceAll("\u00a0", " ");
    return { text: name, note: `${name}: details` };
  });
  const line = (row) =>
    row.flatMap((cell, column) => (hasNotes[column] ? [cell, { text: cell.note ?? "" }] : [cell])).map(csvField);
  // Without the byte order mark, Excel does not read the file as UTF-8.
  return `\ufeff${[headings, ...body].map((row) => `${line(row).join(",")}\r\n`).join("")}`;
}

const GREEK =
  "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho varsigma sigma " +
  "tau upsilon phi chi psi omega";
const ACCENTS = { "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030a": "r", "\u030c": "v", "\u0327": "c" };
const LATEX = new Map([
  ...[..."#$%&_{}"].map((sign) => [sign, `\\${sign}`]),
  // These are plain, but would start an argument after a row's end, or join the next sign in a ligature.
  ...[..."[]*-'"].map((sign) => [sign, `{${sign}}`]),
  ...GREEK.split(" ").map((name, i) => [String.fromCharCode(0x3b1 + i), `$\\${name}$`]),
  ...Object.entries({ "\\": "backslash", "^": "asciicircum", "~": "asciitilde", "`": "asciigrave", "<": "less", ">": "greater", "|": "bar", "°": "degree", "–": "endash", "—": "emdash", "…": "ellipsis" }).map(
    ([sign, name]) => [sign, `\\text${name}{}`],
  ),
  ...Object.entries({ "−": "-", "↑": "\\uparrow", "↓": "\\downarrow", "→": "\\rightarrow", "±": "\\pm", "×": "\\times", "²": "^2", "³": "^3" }).map(
    ([sign, formula]) => [sign, `$${formula}$`],
  ),
  ['"', '\\texttt{"}'],
  ["\u00a0", "~"],
  ["ß", "\\ss{}"],
  ["ø", "\\o{}"],
]);

/** Text that any LaTeX engine sets as it stands. A sign that its standard fonts lack becomes its code point. */
function latexText(text) {
  return text.replace(/[^]/gu, (sign) => {
    if (LATEX.has(sign)) return LATEX.get(sign);
    if (/[ -~]/.test(sign)) return sign;
    if (/\s/.test(sign)) return " ";
    const [, letter, accent] = sign.normalize("NFD").match(/^([A-Za-z])(.)$/) ?? [];
    if (accent in ACCENTS) return `\\${ACCENTS[accent]}{${letter}}`;
    return `{[}U+${sign.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}{]}`;
  });
}

function latexCell({ text, note, isNumber, isBest }) {
  const main = isBest ? `\\textbf{${latexText(text)}}` : latexText(text);
  if (!note) return main;
  return `\\begin{tabular}[t]{@{}${isNumber ? "r" : "l"}@{}}${main}\\\\[-3pt]\\scriptsize ${latexText(note)}\\end{tabular}`;
}

function latexTable(title, rows) {
  const [head, ...body] = rows.map((row) => `${row.map(latexCell).join(" & ")} \\\\`);
  const columns = rows[0].map((cell) => (cell.isNumber ? "r" : "l")).join("");
  return [
    "\\begin{table}[htbp]",
    "\\centering",
    `\\caption{${latexText(title)}}`,
    `\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{\\begin{tabular}{${columns}}`,
    ...["\\toprule", head, "\\midrule", ...body, "\\bottomrule"],
    "\\end{tabular}}",
    "\\end{table}\n",
  ].join("\n");
}

/** A table that does not fit on a page becomes several. LaTeX can hold back only a few, so each ends its page. */
function toLatex(title, rows) {
  const parts = blocksOf(rows[0].length, MOST_COLUMNS).flatMap((columns) =>
    blocksOf(rows.length, MOST_ROWS).map((block) => block.map((row) => columns.map((column) => rows[row][column]))),
  );
  const tables = parts.map((part, i) => latexTable(i ? `${title} (continued)` : title, part));
  return `% Needs \\usepackage{booktabs, graphicx}\n${tables.join("\\clearpage\n")}`;
}

/** Buttons that each download a file. `formats` has a label, an extension and the file's text for each. */
function downloadButtons(title, formats) {
  const buttons = Object.assign(document.createElement("span"), { className: "save" });
  const name = (title.toLowerCase().match(/[a-z0-9_]+/g) ?? ["table"]).join("-").slice(0, 100);
  for (const [label, extension, content] of formats) {
    const button = Object.assign(document.createElement("button"), { textContent: label, title: `Save as ${label}` });
    button.addEventListener("click", async () => {
      const href = URL.createObjectURL(new Blob([await content()]));
      Object.assign(document.createElement("a"), { href, download: `${name}.${extension}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    });
    buttons.append(button);
  }
  return buttons;
}

/** Buttons that save a table. `readRows` gives its rows of cells, headings first, or a promise of them. */
function saveButtons(title, readRows) {
  const rows = async () =>
    (await readRows()).map((row) => row.map((cell) => (typeof cell === "string" ? { text: cell } : cell)));
  return downloadButtons(title, [
    ["CSV", "csv", async () => toCsv(await rows())],
    ["LaTeX", "tex", async () => toLatex(title, await rows())],
  ]);
}

for (const sheet of document.querySelectorAll(".sheet")) {
  const table = sheet.querySelector("table");
  const rows = () => [...table.rows].map((row) => [...row.cells].map(readCell));
  sheet.querySelector(".caption").append(saveButtons(table.ariaLabel, rows));
}

for (const figure of document.querySelectorAll("figure:has(> svg[aria-label])")) {
  const layouts = [...figure.querySelectorAll(":scope > svg")];
  const shown = () => new XMLSerializer().serializeToString(layouts.find((svg) => svg.clientWidth));
  figure.append(downloadButtons(layouts[0].ariaLabel, [["SVG", "svg", shown]]));
}

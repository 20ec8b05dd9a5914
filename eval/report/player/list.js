// The list of episodes. It holds the columns that episode_list.py wrote, and shows a page of rows at a time.

const PAGE = 20; // rows
const FILTERS = ["policy", "mode", "outcome", "tag", "scene", "playable"];
const byText = new Intl.Collator("en", { numeric: true }).compare;
const counted = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
const modeName = (mode) => DATA.modes[mode][0];

// The rows whose code in a column passes. On a million rows, this plain loop is many times faster than `filter`.
function where(rows, codes, passes) {
  const kept = new Uint32Array(rows.length);
  let count = 0;
  for (let at = 0; at < rows.length; at++) if (passes[codes[rows[at]]]) kept[count++] = rows[at];
  return kept.subarray(0, count);
}

// An episode is a row number. Each text column holds an index into that column's `texts`.
class Episodes {
  constructor({ texts, outcomes, arrays }) {
    Object.assign(this, { texts, outcomes, columns: arrays });
    this.all = new Uint32Array(arrays.policy.length).map((_, row) => row);
    let key = 0;
    this.keys = arrays.keySteps.map((step) => (key += step));
  }

  text(column, row) {
    return this.texts[column][this.columns[column][row]];
  }

  // Whether episodes differ in a text column.
  varies(column) {
    return this.texts[column].length > 2;
  }

  // An episode's seed, traffic model and replanning time, where the run has several.
  settings(row) {
    const words = { seed: (n) => `seed ${n}`, traffic: (name) => `among ${name}`, replan_every: (s) => `replans every ${s} s` };
    const known = Object.keys(words).filter((column) => this.varies(column) && this.text(column, row));
    return known.map((column) => words[column](this.text(column, row)));
  }

  // The rows that pass a filter, which is an object with some of FILTERS.
  filtered({ policy, mode, outcome, tag, scene, playable }) {
    const [part, bit] = [scene?.trim().toLowerCase(), this.outcomes.indexOf(outcome)];
    const hasOutcome = (_, bits) => bit >= 0 && (bits >> bit) & 1;
    let rows = this.all;
    if (policy) rows = this.having("policy", (text) => text === policy, rows);
    if (mode) rows = this.having("mode", (text) => text === mode, rows);
    if (tag) rows = this.having("tags", (text) => text.split(";").includes(tag), rows);
    if (part) rows = this.having("scene", (text) => text.toLowerCase().includes(part), rows);
    if (outcome) rows = where(rows, this.columns.outcomes, new Uint8Array(1 << this.outcomes.length).map(hasOutcome));
    return playable ? where(rows, this.columns.isPlayable, Uint8Array.of(0, 1)) : rows;
  }

  // The rows whose text in a column passes a test.
  having(column, test, rows = this.all) {
    return where(rows, this.columns[column], Uint8Array.from(this.texts[column], test));
  }

  // A stable sort of the distinct values alone, as a run may have a million rows. Missing ones go last.
  sorted(rows, column, sign) {
    const [values, texts] = [this.columns[column], this.texts[column]];
    const groups = new Map();
    for (const row of rows) groups.get(values[row])?.push(row) ?? groups.set(values[row], [row]);
    const isMissing = (value) => (texts ? !texts[value] : isNaN(value));
    const order = (a, b) => isMissing(a) - isMissing(b) || sign * (texts ? byText(texts[a], texts[b]) : a - b);
    return [...groups.keys()].sort(order).flatMap((value) => groups.get(value));
  }
}

// The table's columns: what each sorts by, and a cell's text and its note.
function listColumns(episodes) {
  const { columns } = episodes;
  const text = (column) => (row) => episodes.text(column, row);
  const number = (name, head, decimals) => ({
    name, head, isNumber: true, text: (row) => (isNaN(columns[name][row]) ? "" : columns[name][row].toFixed(decimals)),
  });
  const notes = (...parts) => parts.filter(Boolean).join(", ");
  const inOpenLoop = (row) =>
    columns.lookedGood[row] ? "looked good" : ["no plan failed", "a plan failed"][columns.planFailure[row]];
  return [
    { name: "policy", head: "policy", text: text("policy") },
    { name: "scene", head: "scene", text: text("scene") },
    { name: "mode", head: "mode", text: (row) => modeName(text("mode")(row)), note: (row) => notes(...episodes.settings(row)) },
    {
      name: "what", head: "what happened", text: text("what"),
      note: (row) => notes(text("error")(row), columns.failed[row] && columns.logFails[row] && "the log fails too"),
    },
    {
      name: "kind", head: "what was hit", text: text("kind"),
      note: (row) => notes(text("other")(row) && `id ${text("other")(row)}`, columns.isBlamedLater[row] && "in the first collision"),
    },
    number("after", "after (s)", 1),
    number("progress", "progress", 2),
    number("ttc", "least TTC (s)", 1),
    number("ade", "open-loop ade (m)", 2),
    { name: "planFailure", head: "in open loop", text: inOpenLoop, warns: (row) => columns.lookedGood[row] },
  ];
}

class EpisodeList {
  rows = []; // those that pass the filter, in the order shown
  #root = document.querySelector(".episodes");
  #form = this.#root.querySelector("form");
  #state = {};
  #chosenBy;

  // `go(state, replace)` must put a state into the address. `link(row)` is the address that plays an episode.
  constructor(episodes, go, link) {
    Object.assign(this, { episodes, link, columns: listColumns(episodes) });
    this.#fillMenus();
    const change = (changes, replace) => go({ ...this.#state, page: "", ...changes }, replace);
    this.#form.addEventListener("submit", (event) => event.preventDefault());
    this.#form.addEventListener("input", ({ target }) => {
      const isTypingOn = target.name === "scene" && Boolean(this.#state.scene);
      change({ [target.name]: target.type === "checkbox" && !target.checked ? "" : target.value }, isTypingOn);
    });
    const heads = this.columns.map(({ name, head, isNumber }) => {
      const onclick = () => change({ sort: { [name]: `-${name}`, [`-${name}`]: "" }[this.#state.sort] ?? name });
      return element("th", { className: isNumber ? "n" : "", onclick }, element("button", {}, head));
    });
    this.#root.querySelector("thead").append(element("tr", {}, element("th", { ariaLabel: "Play" }), ...heads));
    this.#root.querySelector(".earlier").onclick = () => change({ page: this.#page - 1 });
    this.#root.querySelector(".later").onclick = () => change({ page: this.#page + 1 });
    this.#root.querySelector(".pages").append(saveButtons("Episodes", () => this.#asText()));
  }

  // `state` has some of FILTERS, `sort` and `page`. The episode `watched` is marked.
  show(state, watched) {
    this.#state = state;
    const sort = this.columns.find(({ name }) => name === state.sort?.replace("-", ""))?.name;
    const sign = state.sort === sort ? 1 : -1;
    const chosenBy = JSON.stringify([...FILTERS, "sort"].map((name) => state[name]));
    if (chosenBy !== this.#chosenBy) {
      const rows = this.episodes.filtered(state);
      [this.#chosenBy, this.rows] = [chosenBy, sort ? this.episodes.sorted(rows, sort, sign) : rows];
    }
    for (const name of FILTERS) {
      const field = this.#form.elements[name];
      if (field.type === "checkbox") field.checked = Boolean(state[name]);
      else if (field.value !== (state[name] ?? "")) field.value = state[name] ?? "";
      field.closest("label").classList.toggle("chosen", Boolean(state[name]));
    }
    this.#root.querySelectorAll("th + th").forEach((head, index) => {
      head.ariaSort = this.columns[index].name !== sort ? null : sign > 0 ? "ascending" : "descending";
    });
    this.#showPage(watched);
  }

  get #page() {
    return clamp(parseInt(this.#state.page) || 1, 1, Math.ceil(this.rows.length / PAGE) || 1);
  }

  #showPage(watched) {
    const [first, total] = [(this.#page - 1) * PAGE, this.rows.length];
    const shown = [...this.rows.slice(first, first + PAGE)];
    this.#root.querySelector("tbody").replaceChildren(...shown.map((row) => this.#row(row, row === watched)));
    const range = [first + 1, first + shown.length].map((number) => number.toLocaleString("en")).join("–");
    this.#root.querySelector(".count").textContent = total ? `${range} of ${counted(total, "episode")}` : "No episode matches.";
    this.#root.querySelector(".earlier").disabled = !first;
    this.#root.querySelector(".later").disabled = first + PAGE >= total;
  }

  #row(row, isWatched) {
    const plays = this.episodes.columns.isPlayable[row];
    const title = plays ? "Play" : "How to watch it";
    const link = element("a", { href: this.link(row), className: plays ? "" : "absent", title, ariaLabel: title }, plays ? "▶\ufe0e" : "?");
    const cells = this.columns.map(({ name, text, note, isNumber, warns }) => {
      const className = [name, isNumber && "n", warns?.(row) && "warn", !text(row) && "blank"].filter(Boolean).join(" ");
      return element("td", { className }, text(row) || "–", note?.(row) && element("small", {}, note(row)));
    });
    cells[1].title = this.episodes.text("tags", row).replaceAll(";", ", ");
    // Selecting an id, to copy it, is not a click on its row.
    const onclick = ({ target }) => {
      if (target !== link && getSelection().isCollapsed) link.click();
    };
    return element("tr", { className: isWatched ? "watched" : "", onclick }, element("td", {}, link), ...cells);
  }

  #fillMenus() {
    const { texts, outcomes, columns } = this.episodes;
    const present = columns.outcomes.reduce((bits, own) => bits | own, 0);
    const menus = {
      policy: texts.policy.slice(1).sort(byText),
      mode: Object.keys(DATA.modes).filter((mode) => texts.mode.includes(mode)),
      outcome: outcomes.filter((_, bit) => (present >> bit) & 1),
      tag: [...new Set(texts.tags.flatMap((tags) => tags.split(";")))].filter(Boolean).sort(byText),
    };
    for (const [name, values] of Object.entries(menus)) {
      const menu = this.#form.elements[name];
      menu.append(new Option("any", ""));
      for (const value of values) menu.append(new Option(name === "mode" ? modeName(value) : value, value));
      menu.disabled = !values.length;
    }
    this.#form.querySelector(".here").hidden = Boolean(DATA.isServed);
  }

  // Every row that passes the filter, as saving.js takes them.
  #asText() {
    const cells = (row) => this.columns.map(({ text, note, isNumber }) => ({ text: text(row) ?? "", note: note?.(row), isNumber }));
    return [this.columns.map(({ head }) => head), ...Array.from(this.rows, cells)];
  }
}

// Which episodes the player sets side by side. A choice is an episode, one trait to compare, and its values.

const MOST_VIEWS = 4;
// What tells episodes apart, from the weightiest, with the words for one and for several.
const TRAITS = {
  scene: ["Scene", "viewpoints or variants"],
  policy: ["Policy", "policies"],
  mode: ["Mode", "modes"],
  seed: ["Seed", "seeds"],
  traffic: ["Traffic", "traffic models"],
  replan_every: ["Replans every", "replanning times"],
};

const traitsOf = (episodes, row) => Object.fromEntries(Object.keys(TRAITS).map((name) => [name, episodes.text(name, row)]));

function valueName(trait, value) {
  return trait === "mode" ? modeName(value) : trait === "replan_every" ? `${value} s` : value;
}

function menu(values, names, chosen, onchange) {
  const options = values.map((value) => new Option(names(value), value, false, value === chosen));
  return element("select", { onchange: ({ target }) => onchange(target.value) }, ...options);
}

class Comparison {
  // `wanted` has an episode's traits, and `compared` and `values` say what to set beside it. Any but the
  // scene may be missing. `row` is undefined if the list has no such episode.
  constructor(episodes, wanted, compared, values) {
    this.episodes = episodes;
    const [first] = episodes.having("scene", (id) => id === wanted.scene);
    if (first === undefined) return;
    // Viewpoints and variants of one scene belong together.
    const family = episodes.text("parent", first) || wanted.scene;
    this.related = ["scene", "parent"].flatMap((column) => [...episodes.having(column, (id) => id === family)]);
    const given = Object.keys(TRAITS).filter((name) => wanted[name]);
    this.row = this.#closest(wanted, given);
    if (this.row === undefined) return;
    this.traits = traitsOf(episodes, this.row);
    this.compared = Object.hasOwn(TRAITS, compared) && this.valuesOf(compared).length ? compared : "mode";
    const known = this.valuesOf(this.compared);
    const shown = values.filter((value) => known.includes(value)).slice(0, MOST_VIEWS);
    this.values = shown.length ? shown : this.#usualValues(known);
    this.rows = this.values.map((value) => this.rowWith(this.compared, value));
  }

  // The values that one trait takes among the episodes that this one can be compared with.
  valuesOf(trait) {
    const fixed = ["scene", "policy"].filter((name) => name !== trait);
    const rows = this.related.filter((row) => fixed.every((name) => this.episodes.text(name, row) === this.traits[name]));
    const values = [...new Set(rows.map((row) => this.episodes.text(trait, row)))].filter(Boolean);
    if (trait === "mode") return Object.keys(DATA.modes).filter((mode) => values.includes(mode));
    return values.sort(trait === "replan_every" ? (a, b) => a - b : byText);
  }

  // The episode that is most like this one, but has this value of a trait.
  rowWith(trait, value) {
    return this.#closest({ ...this.traits, [trait]: value }, [trait]);
  }

  // Of the episodes that have the `needed` traits, the one that has most of the others, and else main values.
  #closest(wanted, needed) {
    const has = (row, name) => this.episodes.text(name, row) === wanted[name];
    const likeness = (row) => Object.keys(TRAITS).reduce((sum, name) => 2 * (sum + has(row, name)), 0) + this.episodes.columns.isMain[row];
    return this.related.filter((row) => needed.every((name) => has(row, name))).sort((a, b) => likeness(b) - likeness(a))[0];
  }

  // All the modes. Of the policies, the one that did best beside this one. Otherwise the first few.
  #usualValues(known) {
    const { isPlayable, failed, progress } = this.episodes.columns;
    const own = this.traits[this.compared];
    const others = known.filter((value) => value !== own).map((value) => [value, this.rowWith(this.compared, value)]);
    if (this.compared === "mode") return known;
    if (this.compared === "policy") {
      const merit = ([name, row]) => 8 * isPlayable[row] - 4 * (name === DATA.reference) - 2 * failed[row] + (progress[row] || 0);
      return [own, ...others.sort((a, b) => merit(b) - merit(a)).slice(0, 1).map(([name]) => name)];
    }
    others.sort(([, a], [, b]) => isPlayable[b] - isPlayable[a]);
    const chosen = [own, ...others.map(([value]) => value)].filter(Boolean).slice(0, MOST_VIEWS - 1);
    return known.filter((value) => chosen.includes(value));
  }

  // For the player. `choose(row, compared, values)` is called with what the user asks for instead.
  views(choose) {
    const { episodes, compared, values } = this;
    // The chosen episode is always one of those on show.
    const show = (shown) => {
      choose(shown.includes(this.traits[compared]) ? this.row : this.rowWith(compared, shown[0]), compared, shown);
    };
    return values.map((value, index) => {
      const row = this.rows[index];
      const [policy, mode] = [episodes.text("policy", row), episodes.text("mode", row)];
      const caption = [compared !== "policy" && policy, compared !== "mode" && modeName(mode), ...episodes.settings(row)];
      const other = menu(this.valuesOf(compared), (each) => valueName(compared, each), value, (each) => show(values.with(index, each)));
      other.ariaLabel = `${TRAITS[compared][0]} of view ${index + 1}`;
      const onclick = () => show(values.toSpliced(index, 1));
      return {
        key: String(episodes.keys[row]),
        label: compared === "mode" ? DATA.modes[mode][1] : other,
        caption: caption.filter(Boolean).join(" · "),
        tools: values.length > 1 ? [element("button", { onclick, ariaLabel: "Remove this view", title: "Remove this view" }, "✕")] : [],
        problem: !episodes.columns.ran[row] && !episodes.columns.isPlayable[row] && `It failed to run: ${episodes.text("error", row)}`,
      };
    });
  }

  controls(choose) {
    const { compared, values } = this;
    const several = Object.keys(TRAITS).filter((trait) => trait === compared || this.valuesOf(trait).length > 1);
    const fixed = several.filter((trait) => trait !== compared && this.traits[trait]).map((trait) => {
      const change = (value) => choose(this.rowWith(trait, value), compared, values);
      const own = menu(this.valuesOf(trait), (value) => valueName(trait, value), this.traits[trait], change);
      return element("label", {}, TRAITS[trait][0], own);
    });
    const what = menu(several, (trait) => TRAITS[trait][1], compared, (trait) => choose(this.row, trait, []));
    const rest = this.valuesOf(compared).filter((value) => !values.includes(value));
    const further = rest.find((value) => this.episodes.columns.isPlayable[this.rowWith(compared, value)]) ?? rest[0];
    const onclick = () => choose(this.row, compared, this.#ordered([...values, further]));
    const add = further !== undefined && values.length < MOST_VIEWS && element("button", { onclick }, "Add a view");
    return [element("label", {}, "Side by side", what), ...fixed, add].filter(Boolean);
  }

  #ordered(values) {
    return this.compared === "mode" ? this.valuesOf("mode").filter((mode) => values.includes(mode)) : values;
  }
}

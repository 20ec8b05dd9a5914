// Joins the list and the player through the address, which holds the filter, the episode and the moment:
// #episodes?outcome=…&watch.scene=…&watch.policy=…&compare=policy&with=…&with=…&t=3.2

const LIST_STATE = [...FILTERS, "sort", "page"];

const episodes = new Episodes(await unpack(DATA.list ?? (await (await fetch("episodes")).arrayBuffer())));
const list = new EpisodeList(episodes, (state, replace) => go(addressOf(state), replace), (row) => addressOf(listState, row));
const player = new Player(() => go(addressOf(listState)));
let listState = {};
let watched;

function addressOf(state, row, compared, values = [], seconds) {
  const traits = Object.entries(row === undefined ? {} : traitsOf(episodes, row));
  const named = traits.filter(([name]) => ["scene", "policy", "mode"].includes(name) || episodes.varies(name));
  const pairs = [
    ...LIST_STATE.map((name) => [name, state[name]]),
    ...named.map(([name, value]) => [`watch.${name}`, value]),
    ["compare", compared],
    ...values.map((value) => ["with", value]),
    ["t", seconds],
  ];
  return `#episodes?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

function go(address, replace = false) {
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
  followAddress();
}

function followAddress() {
  const parameters = parametersOf("episodes");
  if (parameters) {
    listState = Object.fromEntries(LIST_STATE.filter((name) => parameters.has(name)).map((name) => [name, parameters.get(name)]));
  } else {
    // A link to another section keeps the filter. Its entry in the history remembers that, for Back.
    listState = history.state?.listState ?? listState;
    history.replaceState({ ...history.state, listState }, "");
  }
  const wanted = Object.fromEntries(Object.keys(TRAITS).map((name) => [name, parameters?.get(`watch.${name}`)]));
  const comparison = wanted.scene && new Comparison(episodes, wanted, parameters.get("compare"), parameters.getAll("with"));
  watched = comparison?.row ?? watched;
  list.show(listState, watched);
  if (comparison) return watch(comparison, wanted, parameters.get("t"));
  const wasOpen = document.querySelector(".player").open;
  player.close();
  if (wasOpen) document.querySelector(".episodes .watched a")?.focus({ preventScroll: true });
}

function watch(comparison, wanted, seconds) {
  const title = wanted.scene;
  if (comparison.row === undefined) {
    const views = [{ label: "No such episode", problem: "This page does not list the episode that the link names.", isAbsent: true }];
    return player.show({ title, views, seconds, advice });
  }
  const choose = (row, compared, values) => go(addressOf(listState, row, compared, values, player.handOver()));
  // The neighbours in the list, past those that are on show already.
  const [place, shown] = [list.rows.indexOf(comparison.row), comparison.rows];
  const neighbour = (text, direction) => {
    let at = place + direction;
    while (shown.includes(list.rows[at])) at += direction;
    const onclick = () => go(addressOf(listState, list.rows[at], comparison.compared));
    const disabled = place < 0 || list.rows[at] === undefined;
    return element("button", { onclick, disabled, title: `${text} episode in the list` }, text);
  };
  const controls = [...comparison.controls(choose), neighbour("Previous", -1), neighbour("Next", 1)];
  player.show({ title, views: comparison.views(choose), controls, seconds, advice });
}

const command = (hasMoved) => DATA.command + (hasMoved ? " --scenarios SCENES" : "");

// How to watch a drive that the page cannot show.
function advice({ isAbsent, hasMoved = isAbsent && DATA.hasMoved }) {
  if (!hasMoved && (!isAbsent || DATA.isServed)) return [];
  if (!DATA.command) return [element("p", {}, "Evaluate with out=FOLDER. Then olcl view FOLDER plays every episode.")];
  const how = hasMoved ? "Run this, with the scenes' present place for SCENES:" : "This command plays every episode:";
  return [element("p", {}, how), element("code", {}, command(hasMoved))];
}

function sayWhatIsHeld() {
  const [listed, playable] = [episodes.all.length, episodes.filtered({ playable: true }).length];
  if (DATA.isServed || playable === DATA.total) return;
  const held = `This file plays ${playable.toLocaleString("en")} of ${counted(DATA.total, "episode")}`;
  const cut = listed < DATA.total ? `, and lists only the first ${listed.toLocaleString("en")}` : "";
  const moved = DATA.hasMoved ? " Scenes had moved or changed when it was written." : "";
  const rest = DATA.command ? [" To watch any, run ", element("code", {}, command(DATA.hasMoved))] : [" To watch any, evaluate with out=FOLDER and run olcl view FOLDER."];
  document.querySelector(".episodes .held").append(`${held}${cut}.${moved}`, ...rest);
}

sayWhatIsHeld();
addEventListener("hashchange", followAddress);
followAddress();
if (parametersOf("episodes")) document.querySelector(".episodes").closest("section").scrollIntoView();

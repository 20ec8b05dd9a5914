// Opens the show that the address names. shows.py makes the links.

const player = new Player(() => (location.hash = "#watch?"));

function followAddress() {
  const parameters = parametersOf("watch");
  const show = new Map(DATA.shows).get(parameters?.get("show"));
  show ? player.show({ ...show, seconds: parameters.get("t") }) : player.close();
}

addEventListener("hashchange", followAddress);
followAddress();

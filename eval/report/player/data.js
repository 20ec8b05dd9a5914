// Reads what payload.py and drive_set.py wrote. The scripts of this folder are joined into one module.

const DATA = JSON.parse(document.getElementById("player-data").textContent);
const STYLE = DATA.style;
const ARRAY_TYPES = { "|u1": Uint8Array, "<u2": Uint16Array, "<u4": Uint32Array, "<i4": Int32Array, "<f4": Float32Array };
const BOX = ["x", "y", "heading", "length", "width"]; // m, and degrees
const SHAPE = [...BOX, "isLine", "red", "green", "blue", "alpha"];
const DRIVES_KEPT = 24;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const radians = (degrees) => (degrees * Math.PI) / 180;
const css = ([red, green, blue], alpha = 1) => `rgb(${red} ${green} ${blue} / ${alpha})`;

// A new element. Strings among its children become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child));
  return made;
}

function fromBase64(text) {
  const letters = atob(text);
  return new Uint8Array(letters.length).map((_, index) => letters.charCodeAt(index));
}

// The values and typed arrays of a part, which is a line of JSON and then the arrays that it lists.
async function unpack(part) {
  const stream = new Response(typeof part === "string" ? fromBase64(part) : part).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let at = bytes.indexOf(10) + 1;
  const head = JSON.parse(new TextDecoder().decode(bytes.subarray(0, at)));
  const arrays = {};
  for (const [name, [type, shape]] of Object.entries(head.arrays)) {
    const size = shape.reduce((product, length) => product * length, ARRAY_TYPES[type].BYTES_PER_ELEMENT);
    arrays[name] = new ARRAY_TYPES[type](bytes.buffer.slice(at, (at += size)));
  }
  return { ...head, arrays };
}

// Undoes `_series` of payload.py, and gives one object for each row.
function records(changes, names) {
  const count = changes.length / names.length;
  const rows = Array.from({ length: count }, () => ({}));
  names.forEach((name, column) => {
    for (let row = 0, sum = 0; row < count; row++) rows[row][name] = (sum += changes[column * count + row]) / 100;
  });
  return rows;
}

function mapOf({ arrays }) {
  return {
    under: records(arrays.under, SHAPE),
    over: records(arrays.over, SHAPE),
    edges: records(arrays.edges, ["x0", "y0", "x1", "y1"]),
    lights: records(arrays.lights, ["x", "y", "heading"]),
  };
}

// The other road users at each step. A state's `next` is the same road user a step later.
function framesOf(traffic, { looks, onLevel }) {
  const frames = [];
  records(traffic.arrays.states, [...BOX, "track", "kind", "step"]).forEach((state, index, states) => {
    const next = states[index + 1];
    state.next = next?.track === state.track && next.step === state.step + 1 ? next : state;
    state.colour = STYLE.userColours[looks[index]];
    state.onLevel = onLevel[index];
    (frames[state.step] ??= []).push(state);
  });
  return frames;
}

async function driveOf(map, traffic, part) {
  const { arrays, ...drive } = await unpack(part);
  const points = records(arrays.paths, ["x", "y"]);
  let at = 0;
  for (const plan of drive.plans) {
    const path = () => points.slice(at, (at += plan.length));
    [plan.path, ...plan.alternatives] = Array.from({ length: 1 + plan.candidates }, path);
  }
  return {
    ...drive,
    ...arrays,
    last: drive.moments.length - 1,
    map: await map,
    frames: framesOf(await traffic, arrays),
    ego: records(arrays.ego, BOX),
    log: records(arrays.log, BOX),
  };
}

// Gives drives by key: from the page, or from `olcl view` if that serves the page.
class DriveStore {
  #embedded;
  #latest = new Map();
  #maps = new Map();

  // A drive, or an object whose `problem` says why there is none.
  async get(key) {
    const drive = this.#latest.get(key) ?? (await this.#read(key));
    if (!drive.problem) this.#latest.set(key, drive);
    for (const kept of [this.#latest, this.#maps]) if (kept.size > DRIVES_KEPT) kept.delete(kept.keys().next().value);
    return drive;
  }

  async #read(key) {
    let set;
    if (DATA.isServed) {
      set = await fetch(`drives/${key}`).then((answer) => answer.json()).catch(() => null);
      if (!set) return { problem: "olcl view does not answer. Start it again, and open the address that it prints." };
    } else {
      set = this.#embedded ??= JSON.parse(document.getElementById("player-drives").textContent);
    }
    const entry = set.entries[key] ?? { problem: "This file does not hold the drive.", isAbsent: true };
    if (entry.problem) return entry;
    const [map, traffic, rest] = entry.parts;
    if (!this.#maps.has(map)) this.#maps.set(map, unpack(set.parts[map]).then(mapOf));
    return driveOf(this.#maps.get(map), unpack(set.parts[traffic]), set.parts[rest]);
  }
}

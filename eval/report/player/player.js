// The dialog that plays drives side by side and in step. The address says what it shows, so links, Back and
// Forward all work by changing that.

const ZOOM = 1.25; // at each click
const LEAD_IN = 10; // s before its first failure, at which a long drive starts to play

// The parameters of an address that ends in "#page?…", or null.
function parametersOf(page) {
  return location.hash.startsWith(`#${page}?`) ? new URLSearchParams(location.hash.slice(page.length + 2)) : null;
}

class Player {
  #store = new DriveStore();
  #dialog = document.querySelector(".player");
  #timeline = new Timeline(this.#part(".timeline"));
  #scrubber = this.#part(".scrubber");
  #panels = [];
  #request = 0; // counts what was asked for, so that a slow drive cannot replace a later one
  #time = 0; // a log step, with a fraction
  #first = 0;
  #last = 0;
  #frame = null; // the next animation frame, while it plays
  #zoom = 1;
  #shift = { x: 0, y: 0 };
  #noting;
  #goesOn = false;
  #usesKeys = false;

  // `leave` is called when the user closes the dialog, and must change the address.
  constructor(leave) {
    const actions = {
      close: leave,
      toggle: () => this.#toggle(),
      nearer: () => this.#zoomBy(1 / ZOOM),
      further: () => this.#zoomBy(ZOOM),
      centre: () => this.#centre(),
      link: () => this.#copyLink(),
    };
    for (const [name, action] of Object.entries(actions)) this.#part(`.${name}`).addEventListener("click", () => action());
    this.#dialog.addEventListener("cancel", (event) => (event.preventDefault(), leave()));
    // The document hears the keys, since a control that was replaced takes the focus with it.
    document.addEventListener("keydown", (event) => this.#dialog.open && this.#press(event));
    this.#dialog.addEventListener("pointerdown", () => (this.#usesKeys = false));
    this.#scrubber.addEventListener("input", () => this.#seek(this.#scrubber.valueAsNumber));
    this.#followPointer(this.#part(".stage"));
    new ResizeObserver(() => this.#draw()).observe(this.#part(".stage"));
  }

  // Each view has a `key`, a `label` and a `caption`, and may have `tools`. It plays unless `seconds` is
  // given. `advice` adds to a drive's problem.
  async show({ title, views, controls = [], seconds, advice = () => [] }) {
    const [request, plays] = [this.#halt(), seconds === null || this.#goesOn];
    this.#goesOn = false;
    // The controls are made anew, and someone who uses the keyboard must keep their place among them.
    const focusable = () => [...this.#dialog.querySelectorAll("button, select")];
    const place = this.#usesKeys ? focusable().indexOf(document.activeElement) : -1;
    if (!this.#dialog.open || title !== this.#part(".title").textContent) this.#centre();
    this.#part(".title").textContent = title;
    this.#part(".choices").replaceChildren(...controls);
    this.#dialog.ariaBusy = "true";
    if (!this.#dialog.open) {
      this.#part(".stage").replaceChildren();
      this.#dialog.showModal();
    }
    const drives = await Promise.all(views.map((view) => (view.problem ? view : this.#store.get(view.key))));
    if (request !== this.#request) return;
    this.#dialog.ariaBusy = null;
    this.#panels = views.map((view, index) => panelOf(view, drives[index], index, advice));
    this.#part(".stage").replaceChildren(...this.#panels.map((panel) => panel.figure));
    focusable()[place]?.focus();
    const shown = this.#drives;
    this.#dialog.classList.toggle("empty", !shown.length);
    if (!shown.length) return;
    this.#first = this.#scrubber.min = Math.min(...shown.map((drive) => drive.start));
    this.#last = this.#scrubber.max = Math.max(...shown.map((drive) => drive.last));
    this.#timeline.show(this.#panels.map((panel) => panel.picture?.drive), this.#first, this.#last);
    const failure = shown.flatMap((drive) => (drive.isOpenLoop ? [] : drive.incidents)).find((each) => each.failure);
    const step = seconds === null ? (failure?.step ?? 0) - LEAD_IN / STYLE.dt : this.#first + Number(seconds) / STYLE.dt;
    this.#time = clamp(Math.round(step) || 0, this.#first, this.#last);
    this.#draw();
    if (plays) this.#play();
  }

  close() {
    this.#halt();
    this.#panels = [];
    this.#dialog.close();
  }

  // The time, for an address that changes the views. If it is playing, it will go on from there.
  handOver() {
    this.#goesOn = this.#frame !== null;
    return this.#drives.length ? this.#seconds : null;
  }

  get #drives() {
    return this.#panels.flatMap((panel) => panel.picture?.drive ?? []);
  }

  get #seconds() {
    return ((Math.floor(this.#time) - this.#first) * STYLE.dt).toFixed(1);
  }

  get #span() {
    return this.#drives[0].span * this.#zoom;
  }

  #part(selector) {
    return this.#dialog.querySelector(selector);
  }

  #halt() {
    this.#pause();
    clearTimeout(this.#noting);
    return ++this.#request;
  }

  #draw() {
    if (!this.#drives.length) return;
    const step = Math.floor(this.#time);
    for (const panel of this.#panels) {
      panel.picture?.draw(this.#time, this.#span, this.#shift);
      panel.describe?.(step);
    }
    this.#timeline.update(step);
    this.#scrubber.value = step;
    this.#scrubber.ariaValueText = this.#part(".clock").textContent = `${this.#seconds} s`;
    this.#part(".span").textContent = `${Math.round(this.#span)} m`;
  }

  #play() {
    let before = null;
    const advance = (now) => {
      // A tab that was hidden goes on where it was.
      const seconds = Math.min((now - (before ?? now)) / 1000, 0.25) * this.#part(".rate").value;
      [before, this.#time] = [now, Math.min(this.#time + seconds / STYLE.dt, this.#last)];
      this.#draw();
      this.#time < this.#last ? (this.#frame = requestAnimationFrame(advance)) : this.#pause();
    };
    this.#frame = requestAnimationFrame(advance);
    this.#part(".toggle").textContent = "Pause";
  }

  #pause() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    this.#part(".toggle").textContent = "Play";
  }

  #toggle() {
    if (this.#frame !== null) return this.#seek(Math.floor(this.#time));
    if (this.#time >= this.#last) this.#time = this.#first;
    this.#play();
  }

  #seek(step) {
    this.#pause();
    this.#time = clamp(step, this.#first, this.#last);
    this.#draw();
    // Browsers limit how often an address may change.
    clearTimeout(this.#noting);
    this.#noting = setTimeout(() => this.#noteMoment(), 150);
  }

  #noteMoment() {
    const [page, query] = location.hash.split(/\?(.*)/);
    const parameters = new URLSearchParams(query);
    parameters.set("t", this.#seconds);
    history.replaceState(history.state, "", `${page}?${parameters}`);
  }

  async #copyLink() {
    this.#seek(Math.floor(this.#time));
    this.#noteMoment();
    const button = this.#part(".link");
    const copied = await navigator.clipboard?.writeText(location.href).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "See the address bar";
    setTimeout(() => (button.textContent = "Copy link"), 2000);
  }

  #zoomBy(factor) {
    if (!this.#drives.length) return;
    this.#zoom *= clamp(this.#span * factor, ...STYLE.spans) / this.#span;
    this.#draw();
  }

  #centre() {
    [this.#zoom, this.#shift] = [1, { x: 0, y: 0 }];
    this.#draw();
  }

  #press(event) {
    this.#usesKeys = true;
    const [step, stride] = [Math.floor(this.#time), event.shiftKey ? Math.round(1 / STYLE.dt) : 1];
    const action = {
      " ": () => this.#toggle(),
      ArrowLeft: () => this.#seek(step - stride),
      ArrowRight: () => this.#seek(step + stride),
      Home: () => this.#seek(this.#first),
      End: () => this.#seek(this.#last),
      "+": () => this.#zoomBy(1 / ZOOM),
      "=": () => this.#zoomBy(1 / ZOOM),
      "-": () => this.#zoomBy(ZOOM),
      0: () => this.#centre(),
    }[event.key];
    const isTaken = event.target.matches(event.key === " " ? "select, button:focus-visible, summary" : "select");
    if (!action || isTaken || event.ctrlKey || event.metaKey || event.altKey || !this.#drives.length) return;
    event.preventDefault();
    action();
  }

  // One pointer drags all the views, and two pinch. The wheel zooms.
  #followPointer(stage) {
    const pointers = new Map();
    stage.addEventListener("pointerdown", (event) => {
      if (!event.target.matches("canvas")) return;
      event.target.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, event);
    });
    stage.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
    stage.addEventListener("pointermove", (event) => {
      const before = pointers.get(event.pointerId);
      if (!before || !event.target.matches("canvas")) return;
      pointers.set(event.pointerId, event);
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      const gap = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) + 1;
      if (other) return this.#zoomBy(gap(before) / gap(event));
      const metres = this.#span / event.target.clientHeight;
      this.#shift.x += (event.clientX - before.clientX) * metres;
      this.#shift.y += (event.clientY - before.clientY) * metres;
      this.#draw();
    });
    stage.addEventListener("wheel", (event) => {
      if (!event.target.matches("canvas")) return;
      event.preventDefault();
      this.#zoomBy(ZOOM ** clamp(event.deltaY / 100, -1, 1));
    }, { passive: false });
  }
}

// One view's figure. If it has a drive, also its picture, and a function that writes its words for a step.
function panelOf({ label, caption, tools = [] }, drive, index, advice) {
  const heading = element("div", {}, element("b", {}, label), ...tools);
  const header = element("figcaption", {}, heading, element("span", {}, caption), element("span", {}, drive.note));
  const figure = element("figure", { style: `--own:${viewColour(index)}` }, header);
  if (drive.problem) {
    figure.append(element("div", { className: "problem" }, element("p", {}, drive.problem), ...advice(drive)));
    return { figure };
  }
  const canvas = element("canvas", { role: "img", ariaLabel: `The drive from above: ${caption}` });
  const [pill, values] = [element("p"), drive.readings.map(() => element("dd"))];
  const readings = drive.readings.map((name, column) => element("div", {}, element("dt", {}, name), values[column]));
  figure.append(element("div", { className: "picture" }, canvas, pill), element("dl", {}, ...readings));
  function describe(step) {
    const moment = drive.moments[Math.min(step, drive.last)];
    const incidents = moment.incidents.map((number) => drive.incidents[number]);
    const incident = incidents.find((each) => each.failure) ?? incidents[0];
    values.forEach((value, column) => (value.textContent = moment.readings[column]));
    Object.assign(pill, { hidden: !incident, textContent: incident?.text, className: incident?.failure ? "failure" : "" });
  }
  return { figure, picture: new Picture(canvas, drive), describe };
}

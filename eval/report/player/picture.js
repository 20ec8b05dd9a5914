// Draws one drive on a canvas, with the marks of render/picture.py. Between two steps, things glide.

const VEHICLE = 1; // an ObjectKind

function glide(from, to, share) {
  const turn = ((to.heading - from.heading + 540) % 360) - 180;
  const [x, y] = [from.x + share * (to.x - from.x), from.y + share * (to.y - from.y)];
  return { ...from, x, y, heading: from.heading + share * turn };
}

function stateAt(states, time) {
  const step = Math.floor(time);
  return glide(states[step], states[step + 1] ?? states[step], time - step);
}

class Picture {
  #backdrop;

  constructor(canvas, drive) {
    Object.assign(this, { canvas, drive, context: canvas.getContext("2d") });
  }

  // `time` is a log step, with a fraction. The view is `span` metres high, and dragged by `shift` metres.
  draw(time, span, shift) {
    const { canvas, drive } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
    if (!width || !height) return;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const scale = height / span;
    if (this.#backdrop?.scale !== scale) this.#backdrop = Backdrop.of(drive.map, drive.ego[drive.start].heading, scale);

    time = Math.min(time, drive.last);
    const [step, ego] = [Math.floor(time), stateAt(drive.ego, time)];
    const [column, row] = this.#backdrop.pixel(...this.#centre(time, ego, span));
    this.#backdrop.draw(
      this.context,
      Math.round(column - width / 2 - shift.x * scale),
      Math.round(row - height / 2 - shift.y * scale),
    );
    this.stroke = Math.max(Math.min(0.22, span / 150), (1.2 * devicePixelRatio) / scale); // m
    this.tags = [];
    this.context.lineCap = this.context.lineJoin = "round";
    const moment = drive.moments[step];
    this.#lights(step);
    this.#paths(step, ego, drive.plans[moment.plan]);
    this.#others(time, moment);
    this.#ego(time, ego, moment);
    this.#incidents(time, moment);
    for (const [state, text] of this.tags) this.#tag(state, text);
  }

  // Ahead of the ego by its mean heading in the last second, or the view would shake with the steering.
  #centre(time, ego, span) {
    let [x, y] = [ego.x, ego.y];
    const weight = (STYLE.lookAhead * span) / (STYLE.history + 1);
    for (let back = 0; back <= STYLE.history; back++) {
      const heading = radians(stateAt(this.drive.ego, Math.max(time - back, 0)).heading);
      [x, y] = [x + weight * Math.cos(heading), y + weight * Math.sin(heading)];
    }
    return [x, y];
  }

  #lights(step) {
    const { lights } = this.drive.map;
    lights.forEach((light, index) => {
      const colour = STYLE.lightColours[this.drive.lights[step * lights.length + index]];
      this.#box({ ...light, length: 0.7, width: 2.9 }, css(colour), 0.35);
    });
  }

  // The log's path, the ego's trail, and the plan among its candidates.
  #paths(step, ego, plan) {
    const { drive, stroke } = this;
    const colours = STYLE.colours;
    this.#discs(drive.log.slice(drive.start).filter((_, index) => index % 2 === 0), 1.3 * stroke, css(colours.ghost, 0.7));
    this.#line([...drive.ego.slice(Math.max(step - STYLE.trail, drive.start), step + 1), ego], 1.2 * stroke, colours.ego);
    if (!plan) return;
    for (const path of plan.alternatives) {
      this.#line(path, 0.7 * stroke, colours.candidate);
      this.#discs(path.slice(-1), 2.2 * stroke, css(colours.candidate));
    }
    this.#line(plan.path, 1.6 * stroke, colours.plan);
    const seconds = plan.path.filter((_, index) => index && index % Math.round(1 / STYLE.dt) === 0);
    this.#discs(seconds, 3.6 * stroke, css(colours.plan));
  }

  #others(time, moment) {
    const { drive, stroke } = this;
    const { red, amber, text } = STYLE.colours;
    // What the ego collides with is outlined from the start, so that it can be followed.
    const incidents = drive.isOpenLoop ? moment.incidents.map((number) => drive.incidents[number]) : drive.incidents;
    const marked = new Map(drive.marked);
    for (const stored of drive.frames[Math.floor(time)] ?? []) {
      const state = glide(stored, stored.next, time % 1);
      this.#roadUser(state, state.track === moment.touched ? red : state.colour, state.onLevel ? 1 : 0.25);
      const hit = incidents.findLast((incident) => incident.other === state.track);
      if (!hit && !marked.has(state.track)) continue;
      const around = { ...state, length: state.length + 1.1, width: state.width + 1.1 };
      this.#box(around, css(!hit ? text : hit.failure ? red : amber), 0.9, 0.8 * stroke);
      this.tags.push([around, marked.get(state.track) ?? `id ${hit.id}`]);
    }
  }

  // The outline of the logged ego, that of the plan's last pose, and the ego itself.
  #ego(time, ego, moment) {
    const { drive, stroke } = this;
    const { colours } = STYLE;
    const plan = drive.isOpenLoop && drive.plans[moment.plan];
    const own = plan ? { ...ego, ...plan.path.at(-1), heading: plan.heading } : ego;
    if (moment.ghost !== null) {
      const ghost = stateAt(drive.log, drive.isOpenLoop ? moment.ghost : time);
      this.#box(ghost, css(colours.ghost, 0.16), 0.45);
      this.#box(ghost, css(colours.ghost, 0.85), 0.45, 0.8 * stroke);
      if (Math.hypot(ghost.x - own.x, ghost.y - own.y) >= own.length) this.tags.push([ghost, "log"]);
    }
    if (plan) this.#box(own, css(colours.plan), 0.45, stroke);
    this.#roadUser({ ...ego, kind: VEHICLE }, colours.ego, 1);
  }

  #incidents(time, moment) {
    for (const incident of moment.incidents.map((number) => this.drive.incidents[number])) {
      const colour = incident.failure ? STYLE.colours.red : STYLE.colours.amber;
      this.#discs([incident], 4, css(colour, 0.25));
      this.#discs([incident], 4, css(colour), this.stroke);
      this.#discs([incident], 0.9, css(colour));
      const age = (time - incident.step) / STYLE.flash;
      if (!this.drive.isOpenLoop && age < 1) this.#discs([incident], 7 + 9 * age, css(colour, 1 - age), 1.5 * this.stroke);
    }
  }

  #roadUser(state, colour, opacity) {
    const [cos, sin] = [Math.cos(radians(state.heading)), Math.sin(radians(state.heading))];
    for (const [forward, length, width, margin, radius, tint, alpha] of STYLE.parts[state.kind]) {
      if (!alpha) continue;
      const part = {
        x: state.x + forward * state.length * cos,
        y: state.y + forward * state.length * sin,
        heading: state.heading,
        length: length * state.length + margin,
        width: width * state.width + margin,
      };
      const shade = colour.map((value, channel) => tint * value + (1 - tint) * STYLE.colours.shadow[channel]);
      this.#box(part, css(shade, alpha * opacity), radius);
    }
  }

  // A box with round corners, hollow if it has an outline.
  #box({ x, y, heading, length, width }, style, radius, outline = 0) {
    const { context } = this;
    [length, width] = [length - outline, width - outline];
    context.save();
    context.translate(x, y);
    context.rotate(radians(heading));
    context.beginPath();
    context.roundRect(-length / 2, -width / 2, length, width, Math.max(Math.min(radius, length / 2, width / 2), 0));
    this.#ink(style, outline);
    context.restore();
  }

  #discs(centres, diameter, style, outline = 0) {
    const radius = Math.max(diameter - outline, 0) / 2;
    this.context.beginPath();
    for (const { x, y } of centres) {
      this.context.moveTo(x + radius, y);
      this.context.arc(x, y, radius, 0, 2 * Math.PI);
    }
    this.#ink(style, outline);
  }

  #line(points, width, colour) {
    this.context.beginPath();
    for (const { x, y } of points) this.context.lineTo(x, y);
    this.#ink(css(colour), width);
  }

  #ink(style, outline) {
    Object.assign(this.context, { fillStyle: style, strokeStyle: style, lineWidth: outline });
    outline ? this.context.stroke() : this.context.fill();
  }

  // A word to the right of a box.
  #tag(state, text) {
    const { context } = this;
    const turn = radians(state.heading - this.drive.ego[this.drive.start].heading);
    const half = (Math.abs(Math.sin(turn)) * state.length + Math.abs(Math.cos(turn)) * state.width) / 2;
    const { x, y } = context.getTransform().transformPoint({ x: state.x, y: state.y });
    const left = x + half * this.#backdrop.scale + 4 * devicePixelRatio;
    context.save();
    context.resetTransform();
    Object.assign(context, { font: `${12 * devicePixelRatio}px system-ui, sans-serif`, textBaseline: "middle" });
    Object.assign(context, { fillStyle: css(STYLE.colours.text), strokeStyle: css(STYLE.colours.shadow, 0.8) });
    context.lineWidth = 3 * devicePixelRatio;
    context.strokeText(text, left, y);
    context.fillText(text, left, y);
    context.restore();
  }
}

// Speed and time to collision along the timeline, with a line for each view, and a mark for each incident.

const VIEW_COLOURS = ["ego", "reacting", "cyclist", "pedestrian"].map((name) => css(STYLE.colours[name]));
const viewColour = (index) => VIEW_COLOURS[index % VIEW_COLOURS.length];

function svgLine(values, first, attributes) {
  let [path, isDown] = ["", false];
  for (let step = first; step < values.length; step++) {
    if (!isNaN(values[step])) path += `${isDown ? "L" : "M"}${step} ${-values[step].toFixed(2)}`;
    isDown = !isNaN(values[step]);
  }
  const line = document.createElementNS("http://www.w3.org/2000/svg", "path");
  for (const [name, value] of Object.entries({ d: path, ...attributes })) line.setAttribute(name, value);
  return line;
}

class Timeline {
  #charts = [];

  constructor(root) {
    this.root = root;
  }

  // `drives` has a gap for a view without a drive, so that each keeps its colour.
  show(drives, first, last) {
    const logged = drives.find(Boolean).logSpeed.slice(0, last + 1);
    const own = drives.map((drive) => drive && [...drive.speed]);
    const fastest = [...logged, ...own.flat()].reduce((most, speed) => Math.max(most, speed ?? 0), 1);
    const nearMiss = Array(last + 1).fill(STYLE.nearMiss);
    this.#charts = [
      this.#chart("speed", own, logged, Math.ceil(fastest), first, last),
      this.#chart("ttc", drives.map((drive) => drive?.ttc), nearMiss, STYLE.longestTtc, first, last),
    ];
    const marks = drives.flatMap((drive, view) =>
      (drive?.incidents ?? []).map((incident, number) => {
        const step = drive.moments.findIndex((moment) => moment.incidents.includes(number));
        const mark = element("i", { className: incident.failure ? "failure" : "" });
        mark.style.cssText = `left:${(100 * (step - first)) / (last - first)}%;--own:${viewColour(view)};--view:${view}`;
        return mark;
      }),
    );
    this.root.querySelector(".marks").replaceChildren(...marks);
    this.root.style.setProperty("--views", drives.length);
  }

  update(step) {
    for (const [values, output] of this.#charts.flat()) {
      const value = values[Math.min(step, values.length - 1)];
      output.textContent = isNaN(value) ? "–" : value.toFixed(1);
    }
  }

  // Returns each line's values, with the element that shows the present one.
  #chart(name, lines, guide, top, first, last) {
    const chart = this.root.querySelector(`.${name}`);
    const [svg, shown] = [chart.querySelector("svg"), []];
    svg.setAttribute("viewBox", `${first} ${-top} ${Math.max(last - first, 1)} ${top}`);
    svg.replaceChildren(svgLine(guide, first, { class: "guide" }));
    lines.forEach((values, view) => {
      if (!values) return;
      // Later lines are thinner, so that equal ones all show.
      const width = 1.5 + (3.4 * (lines.length - 1 - view)) / Math.max(lines.length - 1, 2);
      svg.append(svgLine(values, first, { stroke: viewColour(view), "stroke-width": width }));
      shown.push([values, element("b", { style: `color:${viewColour(view)}` })]);
    });
    chart.querySelector(".top").textContent = top;
    chart.querySelector(".now").replaceChildren(...shown.map(([, output]) => output));
    return shown;
  }
}

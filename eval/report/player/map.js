// The part of a picture that never moves, painted tile by tile as in render/backdrop.py.

const TILE = 256; // px
const GRID = 4; // px between the points at which the distance to the nearest edge is worked out
const GRID_SIZE = TILE / GRID + 1;
const BACKDROPS_KEPT = 4;

const newTile = () => element("canvas", { width: TILE, height: TILE }).getContext("2d");
const surfaceTile = newTile();

// A map as one endless image, with the heading `up` at the top and `scale` pixels to a metre.
class Backdrop {
  static #latest = [];
  #tiles = new Map();

  // Views of one scene share a backdrop, so that each tile is painted once.
  static of(map, up, scale) {
    const found = this.#latest.find((each) => each.map === map && each.up === up && each.scale === scale);
    if (!found) this.#latest = [new Backdrop(map, up, scale), ...this.#latest.slice(0, BACKDROPS_KEPT - 1)];
    return found ?? this.#latest[0];
  }

  constructor(map, up, scale) {
    Object.assign(this, { map, up, scale });
    const [cos, sin] = [scale * Math.cos(radians(up)), scale * Math.sin(radians(up))];
    this.matrix = [sin, -cos, -cos, -sin];
  }

  // The column and row of a point on the image.
  pixel(x, y) {
    const [a, b, c, d] = this.matrix;
    return [a * x + c * y, b * x + d * y];
  }

  // Fills a canvas with the crop that starts at this pixel, and leaves it set to draw in metres.
  draw(context, left, top) {
    const { width, height } = context.canvas;
    const most = 8 * (width / TILE + 2) * (height / TILE + 2); // a long route must not keep its whole map
    context.resetTransform();
    for (let y = Math.floor(top / TILE) * TILE; y < top + height; y += TILE) {
      for (let x = Math.floor(left / TILE) * TILE; x < left + width; x += TILE) {
        const tile = this.#tiles.get(`${x} ${y}`) ?? this.#paint(x, y);
        this.#tiles.delete(`${x} ${y}`);
        this.#tiles.set(`${x} ${y}`, tile);
        context.drawImage(tile, x - left, y - top);
      }
    }
    while (this.#tiles.size > most) this.#tiles.delete(this.#tiles.keys().next().value);
    context.setTransform(...this.matrix, -left, -top);
  }

  #paint(left, top) {
    const context = newTile();
    context.fillStyle = css(STYLE.colours.ground);
    context.fillRect(0, 0, TILE, TILE);
    this.#shapes(context, this.map.under, left, top);
    context.drawImage(surface(this.#distances(left, top), this.scale), 0, 0);
    this.#shapes(context, this.map.over, left, top);
    return context.canvas;
  }

  #shapes(context, shapes, left, top) {
    context.setTransform(...this.matrix, -left, -top);
    for (const shape of shapes) {
      const [column, row] = this.pixel(shape.x, shape.y);
      const reach = ((shape.length + shape.width) * this.scale + TILE) / 2 + 1;
      if (Math.abs(column - left - TILE / 2) > reach || Math.abs(row - top - TILE / 2) > reach) continue;
      const [cos, sin] = [Math.cos(radians(shape.heading)), Math.sin(radians(shape.heading))];
      const half = (shape.isLine ? Math.max(shape.length - shape.width, 0.01) : shape.length) / 2;
      context.lineCap = shape.isLine ? "round" : "butt";
      context.lineWidth = Math.max(shape.width, 0.9 / this.scale);
      context.strokeStyle = css([shape.red, shape.green, shape.blue], shape.alpha);
      context.beginPath();
      context.moveTo(shape.x - half * cos, shape.y - half * sin);
      context.lineTo(shape.x + half * cos, shape.y + half * sin);
      context.stroke();
    }
    context.resetTransform();
  }

  // For each point of a tile's grid, how many pixels it is outside the nearest edge.
  #distances(left, top) {
    const reach = STYLE.surface.reach * this.scale;
    const keys = new Float32Array(GRID_SIZE ** 2).fill(reach * reach);
    const outside = new Float32Array(GRID_SIZE ** 2).fill(reach);
    const range = (a, b) => [
      Math.max(Math.ceil((Math.min(a, b) - reach) / GRID), 0),
      Math.min((Math.max(a, b) + reach) / GRID, GRID_SIZE - 1),
    ];
    for (const edge of this.map.edges) {
      const [[x0, y0], [x1, y1]] = [this.pixel(edge.x0, edge.y0), this.pixel(edge.x1, edge.y1)];
      const [dx, dy, squaredLength] = [x1 - x0, y1 - y0, (x1 - x0) ** 2 + (y1 - y0) ** 2];
      const [[firstRow, lastRow], [firstColumn, lastColumn]] = [range(y0 - top, y1 - top), range(x0 - left, x1 - left)];
      for (let row = firstRow; row <= lastRow && squaredLength; row++) {
        for (let column = firstColumn; column <= lastColumn; column++) {
          const x = left + column * GRID - x0, y = top + row * GRID - y0, at = row * GRID_SIZE + column;
          const share = clamp((x * dx + y * dy) / squaredLength, 0, 1), cross = dx * y - dy * x;
          const squared = (x - share * dx) ** 2 + (y - share * dy) ** 2;
          // Two edges tie at a shared vertex, and the one that faces the point tells the side.
          const key = squared - (1e-3 * cross * cross) / squaredLength;
          if (key < keys[at]) (keys[at] = key), (outside[at] = Math.sign(cross) * Math.sqrt(squared));
        }
      }
    }
    return outside;
  }
}

// A tile, until the next call, of road, pavement and the ground beyond. It is clear where no edge is near.
function surface(distances, scale) {
  const { reach, fade, verge } = STYLE.surface;
  const { road, pavement, ground } = STYLE.colours;
  const context = surfaceTile;
  const image = context.createImageData(TILE, TILE);
  for (let pixel = 0; pixel < TILE * TILE; pixel++) {
    const outside = between(distances, Math.floor(pixel / TILE), pixel % TILE) / scale;
    const colour = outside <= 0 ? road : outside < verge ? pavement : ground;
    for (let channel = 0; channel < 3; channel++) image.data[4 * pixel + channel] = colour[channel];
    image.data[4 * pixel + 3] = 255 * (outside <= 0 ? (reach + outside) / fade : outside < reach - fade);
  }
  context.putImageData(image, 0, 0);
  return context.canvas;
}

// Interpolates the grid at a pixel. Across a jump in sign, which is no edge, it takes the nearest value.
function between(values, row, column) {
  const at = Math.floor(row / GRID) * GRID_SIZE + Math.floor(column / GRID);
  const down = ((row % GRID) + 0.5) / GRID, right = ((column % GRID) + 0.5) / GRID;
  const a = values[at], b = values[at + 1], c = values[at + GRID_SIZE], d = values[at + GRID_SIZE + 1];
  if (Math.abs(a - d) + Math.abs(b - c) > 3 * GRID) return values[at + (down > 0.5) * GRID_SIZE + (right > 0.5)];
  return (a + right * (b - a)) * (1 - down) + (c + right * (d - c)) * down;
}

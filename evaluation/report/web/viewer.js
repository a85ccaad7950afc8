// Draws the grids that `html.packed_grid` writes, as shaded points. It needs no WebGL.
const SIZE = 440, LEVEL = 7.5, BLUE = [120, 165, 225], GREY = [200, 200, 205];

async function surfaceOf(packed) {
  if (!packed) return { points: [], radius: 1 };
  const [nx, ny, nz, text] = packed.split(" "), strides = [ny * nz, +nz, 1];
  const bytes = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const cells = new Uint8Array(await new Response(stream).arrayBuffer());
  let smooth = Float32Array.from(cells);
  for (const stride of [...strides, ...strides]) {
    const before = smooth;
    smooth = new Float32Array(cells.length);
    for (let at = stride; at < cells.length - stride; at++) {
      smooth[at] = before[at - stride] + 2 * before[at] + before[at + stride];
    }
  }
  const points = [];
  for (let at = 0; at < cells.length - strides[0]; at++) {
    for (let axis = 0; axis < 3; axis++) {
      const next = at + strides[axis];
      if (cells[at] > LEVEL === cells[next] > LEVEL) continue;
      const position = [Math.floor(at / strides[0]) - nx / 2, Math.floor(at / nz) % ny - ny / 2, at % nz - nz / 2];
      position[axis] += (LEVEL - cells[at]) / (cells[next] - cells[at]);
      const outside = cells[at] > LEVEL ? next : at;
      const normal = strides.map(stride => smooth[outside - stride] - smooth[outside + stride]);
      const length = Math.hypot(...normal) || 1;
      points.push(...position, ...normal.map(part => part / length));
    }
  }
  return { points: Float32Array.from(points), radius: Math.hypot(nx - 5, ny - 5, nz - 5) / 2 };
}

// The angles are those of `cameras.world_to_camera`, in radians.
function draw(canvas, { azimuth, elevation }) {
  const { points, radius } = canvas.surface, context = canvas.getContext("2d");
  const [sa, ca, se, ce] = [Math.sin(azimuth), Math.cos(azimuth), Math.sin(elevation), Math.cos(elevation)];
  const right = [-ca, 0, -sa], down = [sa * se, -ce, -ca * se], ahead = [-sa * ce, -se, ca * ce];
  const light = right.map((part, axis) => -0.35 * part - 0.65 * down[axis] - 0.67 * ahead[axis]);
  const along = (axis, at) => axis[0] * points[at] + axis[1] * points[at + 1] + axis[2] * points[at + 2];
  const image = new ImageData(SIZE, SIZE), depths = new Float32Array(SIZE * SIZE).fill(Infinity);
  const scale = 0.48 * SIZE / radius, side = Math.ceil(1.15 * scale), middle = (SIZE - side) / 2;
  const color = "truth" in canvas.dataset ? GREY : BLUE;
  for (let at = 0; at < points.length; at += 6) {
    const left = Math.round(middle + scale * along(right, at)), top = Math.round(middle + scale * along(down, at));
    const depth = along(ahead, at), shade = (0.62 + 0.38 * along(light, at + 3)) * (1 - 0.15 * depth / radius);
    for (let y = Math.max(top, 0); y < Math.min(top + side, SIZE); y++) {
      for (let pixel = y * SIZE + Math.max(left, 0); pixel < y * SIZE + Math.min(left + side, SIZE); pixel++) {
        if (depth >= depths[pixel]) continue;
        depths[pixel] = depth;
        for (let part = 0; part < 3; part++) image.data[4 * pixel + part] = shade * color[part];
        image.data[4 * pixel + 3] = 255;
      }
    }
  }
  canvas.width = canvas.height = SIZE;
  context.putImageData(image, 0, 0);
  if (!points.length) {
    Object.assign(context, { font: "28px sans-serif", textAlign: "center" }).fillText("empty", SIZE / 2, SIZE / 2);
  }
}

// Draws the canvases under `group`, which then turn together, by dragging or with the arrow keys.
async function show(group) {
  const canvases = [...group.querySelectorAll("canvas")], pose = { azimuth: 0.7, elevation: 0.38 };
  const turn = (across, up) => {
    pose.azimuth += across / 80;
    pose.elevation = Math.min(Math.max(pose.elevation + up / 80, -1.55), 1.55);
    canvases.forEach(canvas => draw(canvas, pose));
  };
  const grids = canvases.map(canvas => canvas.dataset.grid), surfaces = await Promise.all(grids.map(surfaceOf));
  if (canvases.some((canvas, at) => canvas.dataset.grid !== grids[at])) return;  // Newer grids came meanwhile.
  canvases.forEach((canvas, at) => canvas.surface = surfaces[at]);
  for (const canvas of canvases) {
    canvas.tabIndex = 0;
    canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = event => event.buttons && turn(event.movementX, event.movementY);
    canvas.onkeydown = event => {
      const step = { ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] }[event.key];
      if (step) turn(...step), event.preventDefault();
    };
  }
  turn(0, 0);
}

// Draws a frame on the canvas.
const MIN_HIT_RADIUS_PIXELS = 14;

class Stage {
  canvas = getElement("frame");
  context = this.canvas.getContext("2d");
  camera = new Camera();

  constructor(onImageLoad) {
    this.images = new ImageLoader(onImageLoad);
  }

  // `actions` has each agent's result of `readAction`. `selected` is an agent, or undefined.
  render({ episode, decisions, frame, actions, selected, showsActions }) {
    const { canvas, context, camera } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width || !height) return;
    [canvas.width, canvas.height] = [width, height].map((length) => Math.round(length * devicePixelRatio));
    camera.update(episode, frame.step, width, height);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.lineCap = "round";
    this.drawWorld(episode, frame);
    const selectedEntity = frame.entities.get(selected?.entityId);
    if (selectedEntity) drawSelection(context, camera, selectedEntity);
    for (const agent of decisions.agents) {
      const entity = frame.entities.get(agent.entityId);
      if (entity && (showsActions || agent === selected)) {
        drawAction(context, camera, frame.entities, entity, actions[agent.index], agent === selected);
      }
    }
    drawNumbers(context, camera, frame.entities, selectedEntity);
    if (!episode.data.byteLength) {
      context.font = "15px system-ui, sans-serif";
      context.fillText("This env does not render frames.", width / 2, height / 2);
    }
  }

  drawWorld(episode, frame) {
    const { context, camera } = this;
    const [x0, y0, x1, y1] = episode.extent;
    const mapBox = this.computeScreenBox({ x0, y0, x1, y1 });
    context.save();
    context.beginPath();
    context.rect(...mapBox);
    context.clip();
    if (episode.hasImages) {
      this.images.requestImage(episode.findImage(frame.step));
      context.imageSmoothingEnabled = camera.scale < 4; // Pixel art stays sharp.
      if (this.images.bitmap) context.drawImage(this.images.bitmap, ...mapBox);
    }
    for (const shape of [...episode.background, ...frame.shapes]) {
      context.fillStyle = context.strokeStyle = shape.color;
      if (shape.kind === BOX) context.fillRect(...this.computeScreenBox(shape));
      else if (shape.kind !== ATTRIBUTE) this.drawRoundShape(shape, episode.outlines);
    }
    context.restore();
  }

  // Rounds the corners to device pixels, so that adjacent boxes have no seam.
  computeScreenBox({ x0, y0, x1, y1 }) {
    const round = (length) => Math.round(length * devicePixelRatio) / devicePixelRatio;
    const [from, to] = [this.camera.toScreen({ x: x0, y: y0 }), this.camera.toScreen({ x: x1, y: y1 })];
    const height = round(to.y) - round(from.y) || to.y - from.y;
    return [round(from.x), round(from.y), round(to.x) - round(from.x), height];
  }

  drawRoundShape({ kind, x0, y0, x1, y1, size }, outlines) {
    const { context, camera } = this;
    const { x, y } = camera.toScreen({ x: x0, y: y0 });
    const radius = size * camera.scale;
    context.beginPath();
    if (kind === LINE) {
      const end = camera.toScreen({ x: x1, y: y1 });
      context.lineWidth = radius;
      context.moveTo(x, y);
      context.lineTo(end.x, end.y);
      context.stroke();
    } else if (kind === ENTITY && outlines[y1]) {
      const body = new Path2D();
      body.addPath(outlines[y1], new DOMMatrix([radius, 0, 0, radius, x, y]));
      context.fill(body);
      Object.assign(context, { strokeStyle: "#020617c0", lineWidth: 1 });
      context.stroke(body);
    } else {
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
    }
  }

  // Returns the one of `agents` that is nearest to the canvas position `x`, `y`, if it is hit.
  findAgent(agents, frame, x, y) {
    let [nearest, nearestDistance] = [undefined, Infinity];
    for (const agent of agents) {
      const entity = frame.entities.get(agent.entityId);
      if (!entity) continue;
      const center = this.camera.toScreen(entity);
      const distance = Math.hypot(center.x - x, center.y - y);
      const hitRadius = Math.max(1.3 * entity.radius * this.camera.scale, MIN_HIT_RADIUS_PIXELS);
      if (distance < Math.min(hitRadius, nearestDistance)) [nearest, nearestDistance] = [agent, distance];
    }
    return nearest;
  }
}

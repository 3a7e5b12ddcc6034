// Decodes the frames of a Replay (simyard.evaluation.replays). simyard.rendering defines a shape.
const SHAPE_BYTES = 28;
const [BOX, DISC, LINE, IMAGE, ENTITY, ATTRIBUTE] = [0, 1, 2, 3, 4, 5];

async function unpackBytes(text) {
  const compressed = new Blob([Uint8Array.from(atob(text), (character) => character.charCodeAt(0))]);
  return new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

class Episode {
  static async load(replay) {
    return new Episode(replay, await unpackBytes(replay.shapes));
  }

  constructor(replay, buffer) {
    this.replay = replay;
    this.scene = replay.scene;
    this.data = new DataView(buffer);
    this.lastStep = replay.returns.length - 1;
    this.offsets = [0]; // In bytes: of the background, and then of each frame.
    for (const size of replay.sizes) this.offsets.push(this.offsets.at(-1) + size);
    // The replay of an env that cannot render has no shapes.
    const first = buffer.byteLength ? this.readShape(0) : { x0: 0, y0: 0, x1: 1, y1: 1 };
    this.extent = [first.x0, first.y0, first.x1, first.y1];
    this.hasImages = first.kind === IMAGE;
    this.background = this.hasImages ? [] : this.readShapes(0);
    this.outlines = this.scene.entity_types.map(({ outline }) => new Path2D(formatOutline(outline)));
    this.initialEntities = this.readFrame(0).entities;
  }

  readShape(offset) {
    const [x0, y0, x1, y1, size] = [8, 12, 16, 20, 24].map((field) => this.data.getFloat32(offset + field, true));
    const code = this.data.getUint32(offset + 4, true);
    const color = `#${code.toString(16).padStart(8, "0")}`;
    return { kind: this.data.getUint32(offset, true), code, color, x0, y0, x1, y1, size };
  }

  readShapes(drawingIndex) {
    const length = this.replay.sizes[drawingIndex] / SHAPE_BYTES;
    return Array.from({ length }, (_, index) => this.readShape(this.offsets[drawingIndex] + index * SHAPE_BYTES));
  }

  // Returns the shapes of `step`, and its entities by ID and by alias.
  readFrame(step) {
    const shapes = this.hasImages ? [] : this.readShapes(step + 1);
    const entities = new Map();
    let entity;
    for (const shape of shapes) {
      if (shape.kind === ENTITY) {
        entity = { id: shape.x1, type: shape.y1, x: shape.x0, y: shape.y0, radius: shape.size, color: shape.color };
        Object.assign(entity, this.describeId(entity.id), { attributes: {} });
        entities.set(entity.id, entity);
      } else if (shape.kind === ATTRIBUTE && entity) {
        const name = this.scene.attribute_names[shape.code];
        if (name === "alias") entities.set(shape.x0, entity);
        else entity.attributes[name] = { value: shape.x0, maximum: shape.y0 };
      }
    }
    return { step, shapes, entities };
  }

  // Returns the number and name of an entity ID. Only the entities of a named group have a name.
  describeId(id) {
    const number = id % this.replay.group_size;
    const groupName = this.scene.group_names[Math.floor(id / this.replay.group_size)];
    return { number, name: groupName && `${groupName} ${number}` };
  }

  // Returns the name of an ID or an alias, whether or not its entity is alive.
  getEntityName(id) {
    return (this.initialEntities.get(id) ?? this.describeId(id)).name;
  }

  // Returns the bytes of the latest image at `step`, since an empty frame repeats the last one.
  findImage(step) {
    let drawingIndex = step + 1;
    while (drawingIndex > 0 && !this.replay.sizes[drawingIndex]) drawingIndex--;
    const offset = this.offsets[drawingIndex];
    return new Uint8Array(this.data.buffer, offset + SHAPE_BYTES, this.readShape(offset).code);
  }
}

// Maps the simulator's coordinates to the canvas's CSS pixels.
const MIN_ZOOM = 0.5; // Both are relative to the view of the whole map.
const MAX_ZOOM = 40;

class Camera {
  mode = "fit"; // "fit" follows the replay's views, "map" shows its extent, and "manual" stays.

  // Updates the view for a canvas of `width` by `height` at `step`.
  update(episode, step, width, height) {
    Object.assign(this, { width, height });
    const computeScale = ([x0, y0, x1, y1]) => Math.min(width / (x1 - x0), height / (y1 - y0));
    this.mapScale = computeScale(episode.extent);
    if (this.mode === "manual") return;
    const box = (this.mode === "fit" && episode.replay.views?.[step]) || episode.extent;
    Object.assign(this, { scale: computeScale(box), x: (box[0] + box[2]) / 2, y: (box[1] + box[3]) / 2 });
  }

  toScreen({ x, y }) {
    return { x: (x - this.x) * this.scale + this.width / 2, y: (y - this.y) * this.scale + this.height / 2 };
  }

  pan(dx, dy) {
    this.mode = "manual";
    this.x -= dx / this.scale;
    this.y -= dy / this.scale;
  }

  // Zooms by `factor`, and keeps the point at the canvas position `x`, `y` fixed.
  zoom(factor, x = this.width / 2, y = this.height / 2) {
    this.pan(this.width / 2 - x, this.height / 2 - y);
    this.scale = Math.min(Math.max(this.scale * factor, MIN_ZOOM * this.mapScale), MAX_ZOOM * this.mapScale);
    this.pan(x - this.width / 2, y - this.height / 2);
  }
}

// Draws numbers, actions and the selection over a frame. Lengths are in CSS pixels.
const ACTION_COLOR = "#f8fafc";
const SELECTION_COLOR = "#facc15";
const MOVE_ARROW_LENGTH = 16;
const ARROWHEAD_LENGTH = 7;
const MIN_NUMBERED_RADIUS = 3;

// Omits a number that would overlap another. The selected entity has priority, and then the top one.
function drawNumbers(context, camera, entities, selectedEntity) {
  const labels = [];
  Object.assign(context, { textAlign: "center", textBaseline: "middle", lineJoin: "round", lineWidth: 2.5 });
  Object.assign(context, { fillStyle: "#fff", strokeStyle: "#020617b0" });
  for (const entity of new Set([selectedEntity, ...[...entities.values()].reverse()].filter(Boolean))) {
    const radius = entity.radius * camera.scale;
    if (!entity.name || radius < MIN_NUMBERED_RADIUS) continue;
    const { x, y } = camera.toScreen(entity);
    const size = Math.min(Math.max(radius, 9), 18);
    context.font = `600 ${size}px system-ui, sans-serif`;
    const width = context.measureText(entity.number).width;
    const overlaps = (other) => 2 * Math.abs(other.x - x) < other.width + width + 4 && Math.abs(other.y - y) < 0.85 * size;
    if (labels.some(overlaps)) continue;
    labels.push({ x, y, width });
    context.strokeText(entity.number, x, y + 1);
    context.fillText(entity.number, x, y + 1);
  }
}

// Draws an arrow from `origin` at `angle`, between the distances `start` and `end`.
function drawArrow(context, origin, angle, start, end, isSelected) {
  context.save();
  context.translate(origin.x, origin.y);
  context.rotate(angle);
  context.strokeStyle = context.fillStyle = isSelected ? SELECTION_COLOR : ACTION_COLOR;
  context.globalAlpha = isSelected ? 1 : 0.6;
  context.lineWidth = isSelected ? 2.5 : 1.25;
  const base = end - ARROWHEAD_LENGTH;
  if (base > start) context.stroke(new Path2D(`M${start} 0H${base}`));
  context.fill(new Path2D(`M${end} 0L${base} 4V-4Z`));
  context.restore();
}

function drawAction(context, camera, entities, entity, action, isSelected) {
  const origin = camera.toScreen(entity);
  const start = entity.radius * camera.scale + 1;
  for (const { choice } of action.heads) {
    const target = entities.get(choice.target);
    if (target && target !== entity) {
      const [dx, dy] = [target.x - entity.x, target.y - entity.y];
      const end = (Math.hypot(dx, dy) - target.radius) * camera.scale;
      drawArrow(context, origin, Math.atan2(dy, dx), start, end, isSelected);
    } else if (choice.direction) {
      const [dx, dy] = choice.direction;
      drawArrow(context, origin, Math.atan2(dy, dx), start, start + MOVE_ARROW_LENGTH, isSelected);
    }
  }
}

function drawSelection(context, camera, entity) {
  const { x, y } = camera.toScreen(entity);
  const traceCircle = (radius) => {
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
  };
  context.save();
  Object.assign(context, { strokeStyle: SELECTION_COLOR, fillStyle: `${SELECTION_COLOR}0f`, lineWidth: 2 });
  traceCircle(entity.radius * camera.scale * 1.2 + 2);
  context.stroke();
  const sightRange = entity.attributes.sight_range;
  if (sightRange) {
    traceCircle(sightRange.value * camera.scale);
    context.setLineDash([6, 6]);
    context.lineWidth = 1.25;
    context.fill();
    context.stroke();
  }
  context.restore();
}

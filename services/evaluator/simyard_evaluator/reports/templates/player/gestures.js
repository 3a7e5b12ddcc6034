// Turns dragging, pinching, scrolling and clicking on the canvas into camera moves and selections.
const MAX_CLICK_DISTANCE_PIXELS = 5;
const WHEEL_ZOOM_RATE = 0.002; // Per pixel.

function attachGestures(canvas, camera, { onMove, onClick, capturesWheel }) {
  const pointers = new Map();
  let dragDistance = 0;
  const getPosition = (event) => ({ x: event.offsetX, y: event.offsetY });

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, getPosition(event));
    dragDistance = pointers.size > 1 ? Infinity : 0;
  };
  canvas.onpointermove = (event) => {
    const [from, to] = [pointers.get(event.pointerId), getPosition(event)];
    if (!from) return;
    const other = [...pointers.values()].find((position) => position !== from);
    pointers.set(event.pointerId, to);
    dragDistance += Math.hypot(to.x - from.x, to.y - from.y);
    // One finger scrolls the page, until the user has zoomed.
    const scrollsPage = event.pointerType === "touch" && !other && camera.mode !== "manual";
    if (dragDistance <= MAX_CLICK_DISTANCE_PIXELS || scrollsPage) return;
    camera.pan((to.x - from.x) / pointers.size, (to.y - from.y) / pointers.size);
    if (other) {
      const measureGap = ({ x, y }) => Math.hypot(x - other.x, y - other.y) || 1;
      camera.zoom(measureGap(to) / measureGap(from), (to.x + other.x) / 2, (to.y + other.y) / 2);
    }
    onMove();
  };
  canvas.onpointerup = (event) => {
    if (pointers.delete(event.pointerId) && dragDistance <= MAX_CLICK_DISTANCE_PIXELS) onClick(getPosition(event));
  };
  canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  const zoomByWheel = (event) => {
    if (!event.ctrlKey && !capturesWheel()) return;
    event.preventDefault();
    camera.zoom(Math.exp(-WHEEL_ZOOM_RATE * event.deltaY), event.offsetX, event.offsetY);
    onMove();
  };
  canvas.addEventListener("wheel", zoomByWheel, { passive: false });
}

// Holds the playback state, and connects the controls and the keyboard to it.
const MIN_DEFAULT_SPEED = 5; // Steps per second.
const MAX_PLAYBACK_SECONDS = 120; // The default speed is the slowest that finishes in this time.
const ZOOM_STEP = 1.4;

const player = getElement("player");
const isStandalone = "standalone" in player.dataset;
const [replaySelect, speedSelect] = ["replay-select", "speed"].map(getElement);
const stage = new Stage(renderPlayer);
const agentList = new AgentList((agent) => selectAgent(agent === selected ? undefined : agent));
let episode, decisions, selected;
let position = 0; // In fractional steps.
let isPlaying = false;
let animationId;

function renderPlayer() {
  const step = Math.floor(position);
  const actions = decisions.agents.map((agent) => decisions.readAction(agent, step));
  const showsActions = getElement("show-actions").checked;
  const state = { episode, decisions, frame: episode.readFrame(step), actions, selected, showsActions };
  stage.render(state);
  agentList.render(state);
  renderInspector(state);
  renderCursor(episode, step);
  getElement("play").textContent = isPlaying ? "Pause" : "Play";
  getElement("fit").ariaPressed = String(stage.camera.mode === "fit");
  getElement("whole-map").ariaPressed = String(stage.camera.mode === "map");
  stage.canvas.classList.toggle("manual", stage.camera.mode === "manual");
}

async function loadReplay() {
  const index = Number(replaySelect.value);
  const loadedEpisode = await Episode.load(JSON.parse(player.querySelectorAll(".replay")[index].textContent));
  const loadedDecisions = await Decisions.load(loadedEpisode);
  if (index !== Number(replaySelect.value)) return;
  [episode, decisions] = [loadedEpisode, loadedDecisions];
  selected = decisions.agents[decisions.agents.length === 1 ? 0 : selected?.index];
  stage.camera.mode = "fit";
  const speeds = [...speedSelect.options].map((option) => Number(option.value));
  const minSpeed = Math.max(MIN_DEFAULT_SPEED, episode.lastStep / MAX_PLAYBACK_SECONDS);
  speedSelect.value = speeds.find((speed) => speed >= minSpeed) ?? speeds.at(-1);
  player.querySelectorAll(".outcome").forEach((element, other) => (element.hidden = other !== index));
  getElement("whole-map").hidden = !episode.replay.views;
  getElement("show-actions").parentElement.hidden = !episode.scene.teams.length;
  agentList.loadAgents(decisions.agents, episode.scene);
  renderLegend(episode);
  renderTimeline(episode);
  seekStep(0);
}

function seekStep(step) {
  position = Math.min(Math.max(step, 0), episode.lastStep);
  isPlaying = false;
  renderPlayer();
}

function advancePlayback(time, previousTime = time) {
  if (!isPlaying) return;
  const previousStep = Math.floor(position);
  position = Math.min(episode.lastStep, position + ((time - previousTime) / 1000) * speedSelect.value);
  isPlaying = position < episode.lastStep;
  if (Math.floor(position) !== previousStep || !isPlaying) renderPlayer();
  animationId = requestAnimationFrame((nextTime) => advancePlayback(nextTime, time));
}

function togglePlayback() {
  if (position >= episode.lastStep) position = 0;
  isPlaying = !isPlaying;
  renderPlayer();
  cancelAnimationFrame(animationId);
  animationId = requestAnimationFrame(advancePlayback);
}

function selectAgent(agent) {
  selected = agent;
  if (agent) agentList.revealAgent(agent);
  renderPlayer();
}

function cycleAgent(offset) {
  const index = selected ? selected.index + offset : Math.min(offset, 0);
  selectAgent(decisions.agents.at(index % decisions.agents.length));
}

function cycleReplay(offset) {
  replaySelect.selectedIndex = (replaySelect.selectedIndex + offset + replaySelect.length) % replaySelect.length;
  loadReplay();
}

function setCameraMode(mode) {
  stage.camera.mode = mode;
  renderPlayer();
}

function zoomCamera(factor) {
  stage.camera.zoom(factor);
  renderPlayer();
}

const moveSteps = (direction, event) => seekStep(Math.floor(position) + direction * (event.shiftKey ? 10 : 1));

// Each command's button, its keys and its handler.
const COMMANDS = [
  ["play", [" "], togglePlayback],
  ["previous", ["ArrowLeft"], (event) => moveSteps(-1, event)],
  ["next", ["ArrowRight"], (event) => moveSteps(1, event)],
  ["zoom-in", ["+", "="], () => zoomCamera(ZOOM_STEP)],
  ["zoom-out", ["-"], () => zoomCamera(1 / ZOOM_STEP)],
  ["fit", ["f", "F"], () => setCameraMode("fit")],
  ["whole-map", ["m", "M"], () => setCameraMode("map")],
  [null, ["Home"], () => seekStep(0)],
  [null, ["End"], () => seekStep(Infinity)],
  [null, ["ArrowUp"], () => cycleAgent(-1)],
  [null, ["ArrowDown"], () => cycleAgent(1)],
  [null, ["Escape"], () => selectAgent(undefined)],
  [null, ["["], () => cycleReplay(-1)],
  [null, ["]"], () => cycleReplay(1)],
];

function handleKey(event) {
  const command = COMMANDS.find(([, keys]) => keys.includes(event.key));
  if (!command || event.ctrlKey || event.metaKey || event.altKey) return;
  // These controls have no other key for their own operation.
  if (event.key === " " && event.target.matches("summary, [type=checkbox]")) return;
  if (["ArrowUp", "ArrowDown"].includes(event.key) && event.target.matches("select")) return;
  event.preventDefault();
  command[2](event);
}

await loadReplay();
for (const [id, , handler] of COMMANDS) if (id) getElement(id).onclick = handler;
(isStandalone ? document.documentElement : player).addEventListener("keydown", handleKey);
getElement("seek").oninput = (event) => seekStep(Number(event.target.value));
getElement("show-actions").onchange = renderPlayer;
replaySelect.onchange = loadReplay;
attachGestures(stage.canvas, stage.camera, {
  onMove: renderPlayer,
  onClick: ({ x, y }) => selectAgent(stage.findAgent(decisions.agents, episode.readFrame(Math.floor(position)), x, y)),
  capturesWheel: () => isStandalone || player.contains(document.activeElement),
});
new ResizeObserver(renderPlayer).observe(stage.canvas);

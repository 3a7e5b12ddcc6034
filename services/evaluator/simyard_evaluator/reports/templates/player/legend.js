// Lists a scene's symbols, and those of the player's own overlays.
const ARROW_OUTLINE = [[-1.3, -0.15], [0.3, -0.15], [0.3, -0.6], [1.3, 0], [0.3, 0.6], [0.3, 0.15], [-1.3, 0.15]];

function renderLegend({ scene, replay }) {
  const symbols = [...scene.legend];
  if (scene.teams.length) symbols.push({ label: "Chosen action", color: ACTION_COLOR, outline: ARROW_OUTLINE });
  if (replay.win_probabilities.length) {
    symbols.push({ label: "Attention", color: "#fde047", outline: [[-1.2, -0.2], [1.2, -0.2], [1.2, 0.2], [-1.2, 0.2]] });
  }
  const items = symbols.map(({ label, color, outline }) => createElement("li", {}, createSymbol(outline, color), label));
  getElement("legend").replaceChildren(...items);
}

// Shows the selected agent's attributes, its legal actions and the policy's score for each.
const SCORE_TITLES = { probability: "Probability", q_value: "Q-value", advantage: "Advantage", score: "Score" };
const MAX_ROWS_WITH_ILLEGAL = 18; // A head with more choices lists only its legal ones, best first.
const MAX_CHOICE_ROWS = 100;

const createParagraph = (text) => createElement("p", {}, text);
const createRow = (tag, className, ...texts) =>
  createElement("tr", { className }, ...texts.map((text) => createElement(tag, {}, text)));

// Returns the choices to list. A long list starts with the chosen one, which then needs no scrolling.
function listChoices(scores, chosenValue) {
  const values = [...scores.keys()];
  if (values.length <= MAX_ROWS_WITH_ILLEGAL) return values;
  const otherValues = values.filter((value) => value !== chosenValue && !Number.isNaN(scores[value]));
  return [chosenValue, ...otherValues.sort((a, b) => scores[b] - scores[a] || a - b)].slice(0, MAX_CHOICE_ROWS);
}

function createChoiceTable(decisions, agent, head, scores) {
  const isProbability = agent.scoreKind === "probability";
  const legalScores = scores.filter((score) => !Number.isNaN(score));
  const low = legalScores.reduce((a, b) => Math.min(a, b), Infinity);
  const high = legalScores.reduce((a, b) => Math.max(a, b), -Infinity);
  const title = `${formatIdentifier(head.name)}: ${legalScores.length} of ${scores.length} legal`;
  const rows = [createRow("th", "", title, SCORE_TITLES[agent.scoreKind] ?? "")];
  for (const value of listChoices(scores, head.value)) {
    const score = scores[value];
    const [isIllegal, isChosen] = [Number.isNaN(score), value === head.value];
    const { label } = decisions.describeChoice(agent, head.name, value);
    const className = isIllegal ? "illegal" : isChosen ? "chosen" : "legal";
    const row = createRow("td", className, label, className);
    if (Number.isFinite(score)) {
      // Values have no natural zero, so their bars span the range of the legal choices.
      const fill = isProbability ? score : high > low ? 0.05 + (0.95 * (score - low)) / (high - low) : 1;
      row.lastChild.textContent = isProbability ? `${(100 * score).toFixed(1)}%` : score.toFixed(3);
      row.lastChild.className = "score";
      row.lastChild.style.setProperty("--fill", `${100 * fill}%`);
    }
    rows.push(row);
  }
  return createElement("table", {}, ...rows);
}

function describeAgent({ episode, decisions, frame, actions, selected: agent }) {
  const entity = frame.entities.get(agent.entityId);
  const typeName = episode.scene.entity_types[agent.entity?.type]?.label;
  const hasDistinctType = agent.entity?.name && typeName && !agent.name.startsWith(typeName);
  const attributes = Object.entries(entity?.attributes ?? {}).map(([name, { value, maximum }]) =>
    [`${formatIdentifier(name)}\u00a0${formatNumber(value)}`, ...(maximum ? [formatNumber(maximum)] : [])].join("/"),
  );
  const action = actions[agent.index];
  const parts = [
    createElement("h3", {}, hasDistinctType ? `${agent.name}: ${typeName}` : agent.name),
    createParagraph(attributes.join(" · ")),
  ];
  if (action.status === INACTIVE) parts.push(createParagraph("This agent does not choose at this step."));
  if (!action.heads.length) parts.push(createParagraph(formatIdentifier(action.label)));
  for (const head of action.heads) {
    const scores = decisions.readScores(agent, frame.step, head.name);
    if (!scores) {
      const interval = decisions.record.score_interval;
      return [...parts, createParagraph(`This long replay has the legal actions of one step in ${interval}.`)];
    }
    parts.push(createChoiceTable(decisions, agent, head, scores));
  }
  return parts;
}

function renderInspector(state) {
  const hint = state.decisions.agents.length
    ? "Select an agent here or on the map to see its sight range, its legal actions and the policy's scores."
    : "This replay was recorded without the agents' actions.";
  getElement("inspector").replaceChildren(...(state.selected ? describeAgent(state) : [createParagraph(hint)]));
}

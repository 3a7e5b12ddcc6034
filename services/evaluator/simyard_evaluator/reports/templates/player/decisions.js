// Decodes the agents' actions and scores (simyard.evaluation.decisions), and labels them.
const [DEAD, INACTIVE] = [0, 1];

const sumSizes = (heads) => heads.reduce((sum, [, size]) => sum + size, 0);

class Decisions {
  // A replay of format 1 has no decisions, and so no agents.
  static async load(episode) {
    const record = episode.replay.decisions;
    const arrays = record ? await Promise.all([record.actions, record.scores].map(unpackBytes)) : [];
    return new Decisions(episode, record, ...arrays.map((buffer) => new Float32Array(buffer)));
  }

  constructor(episode, record, actions, scores) {
    Object.assign(this, { episode, record, actions, scores });
    const members = episode.scene.teams.flatMap((team) =>
      Array.from({ length: team.agent_count }, (_, index) => ({ team, entityId: team.first_entity + index })),
    );
    this.agents = (record?.score_kinds ?? []).map((scoreKind, index) => {
      const { team, entityId } = members[index] ?? {};
      const entity = episode.initialEntities.get(entityId);
      const name = record.agent_names[index] ?? entity?.name ?? `Agent ${index}`;
      return { index, name, scoreKind, entityId, entity, heads: team?.heads_by_type[entity?.type] ?? team?.heads ?? {} };
    });
  }

  describeChoice(agent, headName, value) {
    const choice = agent.heads[headName]?.choices[value] ?? { label: `${headName} ${value}` };
    const targetName = choice.target == null ? "" : (this.episode.getEntityName(choice.target) ?? "");
    return { ...choice, label: `${choice.label} ${targetName}`.trim() };
  }

  // Returns the status of `agent` at `step`, its action's label, and the heads that the action uses.
  readAction(agent, step) {
    if (step >= this.episode.lastStep) return { label: "episode over", heads: [] };
    const { heads: headSizes, controls } = this.record;
    const columnCount = 1 + headSizes.length + sumSizes(controls);
    const start = (step * this.agents.length + agent.index) * columnCount;
    const [status, ...values] = this.actions.subarray(start, start + columnCount);
    if (status === DEAD) return { status, label: "dead", heads: [] };
    const heads = headSizes
      .map(([name], index) => ({ name, value: values[index], choice: this.describeChoice(agent, name, values[index]) }))
      .filter(({ name }) => agent.heads[name]?.used_by?.includes(values[0]) ?? true);
    const labels = heads.map(({ choice }) => choice.label);
    const controlValues = values.slice(headSizes.length).map(formatNumber);
    for (const [name, size] of controls) labels.push(`${name} [${controlValues.splice(0, size).join(", ")}]`);
    return { status, label: labels.join(" · "), heads };
  }

  // Returns each choice's score: NaN if it is illegal, and Infinity if the agent gives no scores.
  // Returns undefined for a step whose scores were not stored.
  readScores(agent, step, headName) {
    const { heads: headSizes, score_interval: interval } = this.record;
    if (step % interval) return undefined;
    let start = ((step / interval) * this.agents.length + agent.index) * sumSizes(headSizes);
    for (const [name, size] of headSizes) {
      if (name === headName) return [...this.scores.subarray(start, start + size)];
      start += size;
    }
  }
}

// Lists every agent with its current action.
class AgentList {
  element = getElement("agents");

  constructor(onSelect) {
    this.onSelect = onSelect;
  }

  loadAgents(agents, scene) {
    const rows = agents.map((agent) => {
      const { entity, name } = agent;
      const symbol = entity ? createSymbol(scene.entity_types[entity.type]?.outline, entity.name ? entity.color : "#64748b") : "";
      const properties = { type: "button", onclick: () => this.onSelect(agent) };
      return createElement("button", properties, symbol, createElement("b", {}, name), createElement("span"));
    });
    this.element.replaceChildren(...rows);
  }

  render({ actions, selected }) {
    actions.forEach(({ status, label }, index) => {
      const row = this.element.children[index];
      row.lastChild.textContent = row.title = label;
      row.classList.toggle("dead", status === DEAD);
      row.ariaPressed = String(index === selected?.index);
    });
  }

  // Scrolls the list, but not the page, to the row of `agent`.
  revealAgent(agent) {
    const { offsetTop, offsetHeight } = this.element.children[agent.index];
    const minScrollTop = offsetTop + offsetHeight - this.element.clientHeight;
    this.element.scrollTop = Math.min(offsetTop, Math.max(this.element.scrollTop, minScrollTop));
  }
}

"""A table observation of the deciding agents, whose rows are copied only when they are selected."""

from torch import Tensor

from simyard.nn.packing import CompactBatch, PackedBatch


class AgentTable:
    """One table of [members, n] for each row of `agents`."""

    def __init__(self, tables: Tensor, agents: PackedBatch) -> None:
        """Take `tables` shaped [time, envs, agents, members, n], or without the agent axis."""
        self._tables, self._agents = tables, agents
        self._is_per_agent = tables.ndim == 5

    def gather_tables(self) -> Tensor:
        """Return all rows, shaped [agents, members, n]."""
        return self._pack_agents(self._tables)

    def find_present_members(self) -> Tensor:
        """Return where the first column is positive, as a bool [agents, members]."""
        return self._pack_agents(self._tables[..., 0] > 0)

    def pack_rows(self, members: PackedBatch) -> Tensor:
        """Return the rows of `members`, a packing of [agents, members]."""
        if not isinstance(members, CompactBatch):
            return members.pack_rows(self.gather_tables())
        # Move each flat index from the agent's packed row to its table. This needs no modulo.
        agent_indices, member_count = members.set_indices, members.max_size
        table_indices = self._get_table_indices().index_select(0, agent_indices)
        return self._gather_rows(
            members.flat_indices + (table_indices - agent_indices) * member_count
        )

    def select_member(self, member_indices: Tensor) -> Tensor:
        """Return one row for each agent, shaped [agents, n]."""
        return self._gather_rows(
            self._get_table_indices() * self._tables.shape[-2] + member_indices
        )

    def _pack_agents(self, tensor: Tensor) -> Tensor:
        if self._is_per_agent:
            return self._agents.pack_rows(tensor)
        return self._agents.broadcast_to_rows(tensor.flatten(0, 1))

    def _get_table_indices(self) -> Tensor:
        return self._agents.flat_indices if self._is_per_agent else self._agents.set_indices

    def _gather_rows(self, row_indices: Tensor) -> Tensor:
        return self._tables.flatten(end_dim=-2).index_select(0, row_indices)

"""The base class of the services' resource limits."""

from simyard.config.settings import Settings
from simyard.errors import LimitError

MEGABYTE = 1 << 20


class NamedLimits(Settings):
    """Settings whose fields are upper limits, which error messages refer to by name."""

    def require(self, name: str, amount: float, description: str) -> None:
        """Raise LimitError, starting with `description`, if `amount` exceeds the limit `name`."""
        limit = getattr(self, name)
        if amount > limit:
            raise LimitError(
                f"{description} would go past the limit {name} = {limit:,}, to {amount:,.0f}"
            )


def round_up_to_megabytes(byte_count: int) -> int:
    """Convert `byte_count` to units of 2**20 bytes, rounding up."""
    return -(-byte_count // MEGABYTE)

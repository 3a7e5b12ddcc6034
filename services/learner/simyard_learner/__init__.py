"""The learner: pulls batches from envs, and trains a policy on them."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["TrainingResult", "train"]

# These load on first use, so that the command line starts without torch.
if TYPE_CHECKING:
    from simyard_learner.training.api import TrainingResult, train
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'simyard_learner' has no attribute {name!r}")
        return getattr(importlib.import_module("simyard_learner.training.api"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]

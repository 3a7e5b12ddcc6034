"""Prints a digest of each built-in recipe's tensors after three updates at test size.

A refactoring must leave the output unchanged. The digests depend on the processor and on torch's
version, so compare two commits on one machine. They do not depend on the tensors' names.
"""

import hashlib
import tempfile
from pathlib import Path

from simyard_learner.config import run_config
from tests.support.training import get_small_model_settings, read_last_tensors, run_training


def compute_digest(recipe, output_directory):
    """Train `recipe`, and hash every tensor of its last checkpoint."""
    overrides = get_small_model_settings(recipe)
    tensors = read_last_tensors(run_training(output_directory, recipe, **overrides))
    tensor_digests = sorted(hashlib.sha256(data).digest() for data in tensors.values())
    return hashlib.sha256(b"".join(tensor_digests)).hexdigest()


def main():
    with tempfile.TemporaryDirectory() as directory:
        for recipe in run_config.RECIPES.list_names():
            print(recipe, compute_digest(recipe, Path(directory, recipe)), flush=True)


if __name__ == "__main__":
    main()

"""What the fork server imports once, so that each process forked from it starts in milliseconds.

Nothing here may start a thread or initialize CUDA, since neither survives a fork.
"""

import atexit
import gc

import torch

from simyard.policies import POLICIES
from simyard_learner.algorithms.base import ALGORITHMS
from simyard_learner.service import dry_run, run_process  # noqa: F401

# Plug-ins load in each child, since their imports might not survive a fork.
POLICIES.load_built_ins()
ALGORITHMS.load_built_ins()
# torch imports its compiler when the first optimizer is constructed, which takes seconds.
torch.optim.Adam([torch.zeros(1, requires_grad=True)])
gc.freeze()  # A garbage collection in a child would otherwise copy the shared pages.
atexit.register(gc.unfreeze)  # Or some extension modules report leaks when the server exits.

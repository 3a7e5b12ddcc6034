"""The environment variables of a hosted env's worker, which must not see the server's secrets."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

# These locate programs, libraries and data, or configure the locale, threads and devices.
ALLOWED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TERM", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_NUMERIC", "LC_TIME"),
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONHASHSEED"),
    *("PYTHONUNBUFFERED", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "CUDA_VISIBLE_DEVICES"),
    *("DISPLAY", "MUJOCO_GL", "SDL_VIDEODRIVER", "SC2PATH"),
)


def build_worker_environment(extra_patterns: Iterable[str]) -> dict[str, str]:
    """Return the variables of this process that are allowed, or match `extra_patterns`."""
    patterns = (*ALLOWED_VARIABLES, *extra_patterns)
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    }

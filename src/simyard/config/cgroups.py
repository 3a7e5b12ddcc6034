"""Reads the limits that Linux control groups, in versions 1 and 2, put on this process."""

from collections.abc import Iterator, Sequence
from pathlib import Path

MOUNT_DIRECTORY = "sys/fs/cgroup"
UNLIMITED_VALUES = ("max", "-1")


def read_cgroup_limits(
    root: Path, controller: str, v1_file_names: Sequence[str], v2_file_name: str
) -> Iterator[list[int]]:
    """Yield the numbers in the named files, for this process's cgroup and each of its ancestors.

    A cgroup with no limit is skipped. `root` is the directory that contains `proc` and `sys`.
    """
    membership_file = root / "proc/self/cgroup"
    if not membership_file.is_file():
        return
    for line in membership_file.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / MOUNT_DIRECTORY / controller if controllers else root / MOUNT_DIRECTORY
        file_names = v1_file_names if controllers else [v2_file_name]
        group_path = Path(group.lstrip("/"))
        for ancestor in (group_path, *group_path.parents):
            files = [mount / ancestor / name for name in file_names]
            if files[0].is_file():
                values = " ".join(file.read_text() for file in files).split()
                if values[0] not in UNLIMITED_VALUES:
                    yield list(map(int, values))

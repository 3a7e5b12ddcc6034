"""Reads the small text files that users write."""

import io
from pathlib import Path

from simyard.errors import OptionError

MAX_FILE_BYTES = 1 << 20


def read_text(path: Path) -> str:
    """Read the UTF-8 file at `path`. Raises OptionError if it is unreadable or too large."""
    try:
        with path.open("rb") as file:  # a device or a pipe reports no size, and may never end
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise OptionError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not UTF-8 text; save it as UTF-8") from None

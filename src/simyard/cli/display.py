"""Tables and progress bars. Their content is printed literally, never parsed as Rich markup."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

UNWRAPPED_WIDTH = 1000  # columns, where the output is a file or a pipe
MAX_VALUE_LENGTH, CUT_VALUE_LENGTH = 80, 16  # characters of a setting's value


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `header`. Cells wrap only if the output is a terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    console = Console(width=UNWRAPPED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    # Rich pads each line to the width of the longest one.
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_settings_table(name_title: str, rows: Iterable[tuple[str, str, str]]) -> None:
    """Print `rows` of a name, a value and a description. A value such as a whole map is cut."""
    shortened_rows = (
        (name, value if len(value) <= MAX_VALUE_LENGTH else f"{value[:CUT_VALUE_LENGTH]}...", text)
        for name, value, text in rows
    )
    print_table((name_title, "value", "description"), shortened_rows)


def iter_settings_rows(settings: BaseModel, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each setting's dotted name for --set, its value, and its help text."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, BaseModel):
            yield from iter_settings_rows(value, f"{prefix}{name}.")
        else:
            value_text = (
                "unset" if value is None else json.dumps(to_jsonable_python(value, fallback=str))
            )
            yield prefix + name, value_text, " ".join((field.description or "").split())


@contextmanager
def display_progress_bar(label: str, total: float) -> Iterator[Callable[..., None]]:
    """Show a progress bar if standard error is a terminal.

    Yields an update function with the keywords `completed`, `advance` and `note`.
    """
    console = Console(stderr=True)
    columns = (
        progress.TextColumn(label),
        progress.BarColumn(10),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("elapsed"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("remaining"),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    with progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=2,
    ) as bar:
        yield functools.partial(bar.update, bar.add_task(label, total=total, note=""))

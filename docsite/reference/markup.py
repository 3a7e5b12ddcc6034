"""Markdown that renders alike on GitHub and on the site."""

import inspect
import re
from collections.abc import Iterable, Sequence

# A code span, or else a character that Markdown would interpret in plain text.
_CODE_OR_SPECIAL = re.compile(r"(`[^`]*`)|([*<|\\]|\[(?=[^\]]*\][(\[])|(?<!\w)_)")
_PAGE_PATH = re.compile(r"\bdocs/([\w/-]+\.md)")
_OPTION_NAME = re.compile(r"(`[^`]*`)|(?<![\w-])(--[a-z][a-z-]*)")


def escape_text(text: str) -> str:
    """Return help text as one line of Markdown. Options become code, and page paths links."""

    def escape_match(match: re.Match[str]) -> str:
        code_span, character = match.groups()
        return code_span or {"<": "&lt;"}.get(character, f"\\{character}")

    line = _OPTION_NAME.sub(lambda match: match[1] or f"`{match[2]}`", " ".join(text.split()))
    return _PAGE_PATH.sub(r"[\1](../\1)", _CODE_OR_SPECIAL.sub(escape_match, line))


def format_paragraphs(docstring: str) -> str:
    """Return `docstring` as Markdown paragraphs."""
    return "\n\n".join(map(escape_text, inspect.cleandoc(docstring).split("\n\n")))


def format_code(text: str) -> str:
    """Return `text` as a code span that is valid in a table cell."""
    if "|" in text:  # GitHub and Python-Markdown disagree on an escaped bar in a code span.
        return f"<code>{text.replace('|', '&#124;')}</code>"
    return f"`{text}`"


def format_code_list(names: Iterable[str]) -> str:
    """Return `names` as code spans, joined by commas."""
    return ", ".join(map(format_code, names))


def format_code_block(language: str, lines: Iterable[str]) -> str:
    """Return a fenced code block."""
    return "\n".join([f"```{language}", *lines, "```"])


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of Markdown cells, or "" if there are no rows."""
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) if len(lines) > 2 else ""

"""Builds the manual as a static site with Zensical, which also checks its links and anchors.

The pages link to files of the repository, so that the links work in a repository browser. The
site's sources therefore mirror the repository's layout, with a page for each linked file.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import tomli_w

CONFIG_PATH = Path(__file__).with_name("zensical.toml")
STYLESHEET_PATH = Path(__file__).with_name("manual.css")
# The navigation's title for each subdirectory of docs/.
SECTION_TITLES = {
    "guides": "Guides",
    "simulators": "Simulators",
    "reference": "Reference",
    "results": "Results",
}
IMAGE_SUFFIXES = (".png", ".svg")
# The target of a link or an image that is neither a URL nor only an anchor. The first alternative
# consumes code, in which such text is not a link.
_CODE_OR_LINK = re.compile(r"(?s:```.*?```)|`[^`\n]*`|\]\((?![a-z]+:|#)(?P<target>[^)#\s]+)")
_TERMINAL_COLOR = re.compile(r"\x1b\[[\d;]*m")

type Navigation = list[str | dict[str, "Navigation | str"]]


class SiteError(Exception):
    """A broken link or anchor, or another failure of the build."""


def build_site(root: Path, output_directory: Path) -> None:
    """Replace `output_directory` with the site of the repository at `root`."""
    with tempfile.TemporaryDirectory() as directory:
        project = Path(directory)
        broken_links = []
        for page in (*root.glob("*.md"), *root.glob("docs/**/*.md")):
            broken_links += _stage_page(root, page, project / "docs")
        if broken_links:
            raise SiteError("\n".join(broken_links))
        shutil.copy(STYLESHEET_PATH, project / "docs")
        config = tomllib.loads(CONFIG_PATH.read_text())
        config["project"]["nav"] = build_navigation(root)
        (project / CONFIG_PATH.name).write_text(tomli_w.dumps(config))
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        result = subprocess.run(command, cwd=project, capture_output=True, text=True)
        if result.returncode:
            raise SiteError(_TERMINAL_COLOR.sub("", result.stdout + result.stderr))
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(project / "site", output_directory)


def build_navigation(root: Path) -> Navigation:
    """Return every page, grouped by directory, in the order in which the index pages link them."""
    docs = root / "docs"
    pages = sorted(docs.glob("**/*.md"))
    ordered_pages = []
    for index_page in (*sorted(docs.glob("*/index.md")), docs / "index.md"):
        targets = (match["target"] for match in _CODE_OR_LINK.finditer(index_page.read_text()))
        ordered_pages.append(index_page)
        ordered_pages += [_resolve_link(index_page, target) for target in targets if target]
    sections: dict[str, Navigation] = {"Manual": [{"Introduction": "README.md"}]}
    sections |= {title: [] for title in SECTION_TITLES.values()}
    for page in dict.fromkeys([*ordered_pages, *pages]):
        if page in pages:
            title = "Manual" if page.parent == docs else SECTION_TITLES[page.parent.name]
            path = str(page.relative_to(root))
            sections[title].append({"Contents": path} if page.name == "index.md" else path)
    sections["Project"] = sorted(page.name for page in root.glob("*.md") if page.stem != "README")
    return [{title: entries} for title, entries in sections.items() if entries]


def _resolve_link(page: Path, target: str) -> Path:
    return Path(os.path.normpath(page.parent / target))


def _stage_page(root: Path, page: Path, source_directory: Path) -> list[str]:
    """Copy `page` into `source_directory`, with the images and other files that it links to.

    Returns a message for each link to a missing file.
    """
    broken_links = []

    def write_file(path: Path, content: bytes) -> None:
        destination = source_directory / path.relative_to(root)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_bytes(content)

    def stage_target(match: re.Match[str]) -> str:
        if not match["target"]:
            return match[0]
        path = _resolve_link(page, match["target"])
        if not (path.is_relative_to(root) and path.exists()):
            broken_links.append(f"{page.relative_to(root)}: {match['target']} does not exist")
        elif path.suffix in IMAGE_SUFFIXES:
            write_file(path, path.read_bytes())
        elif path.suffix != ".md":
            write_file(path.with_name(f"{path.name}.md"), _render_source_page(root, path).encode())
            return f"{match[0].rstrip('/')}.md"
        return match[0]

    write_file(page, _CODE_OR_LINK.sub(stage_target, page.read_text()).encode())
    return broken_links


def _render_source_page(root: Path, path: Path) -> str:
    """Return a page that shows the file, or lists the directory, at `path`."""
    if path.is_dir():
        names = (entry.name for entry in path.iterdir() if not entry.name.startswith("__pycache__"))
        language, content = "text", "\n".join(sorted(names))
    else:
        language, content = path.suffix.removeprefix(".") or "text", path.read_text()
    front_matter = "---\nsearch:\n  exclude: true\n---"
    return f"{front_matter}\n\n# `{path.relative_to(root)}`\n\n````{language}\n{content}\n````\n"

"""The manual builds as a site with valid links, is within its size, and matches the code."""

import re
from html.parser import HTMLParser

import pytest
from pydantic import Field

from docsite import ROOT
from docsite.reference import render_pages
from docsite.reference.markup import escape_text
from docsite.reference.settings_tables import format_settings_table
from docsite.site import SiteError, build_site
from simyard.config.settings import Settings

MAX_GUIDE_WORD_COUNT = 16_000  # as `wc -w` counts them
LOOK_UP_DIRECTORIES = ("reference", "results")  # of docs/; they have no limit


class ResourceCollector(HTMLParser):
    """Collects the URL of everything that a page loads, but not of what it only links to."""

    def __init__(self):
        super().__init__()
        self.urls = []

    def handle_starttag(self, tag, attributes):
        if tag != "a":
            self.urls += [value for name, value in attributes if name in ("src", "href")]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The built site. The build fails on a broken link or anchor."""
    directory = tmp_path_factory.mktemp("site")
    build_site(ROOT, directory)
    return directory


def test_site_navigation_has_every_page(site_directory):
    home_page = (site_directory / "index.html").read_text()
    for page in ROOT.glob("docs/**/*.md"):
        assert f'href="./{page.relative_to(ROOT).with_suffix(".html")}"' in home_page


def test_site_loads_only_its_own_files(site_directory):
    for page in site_directory.glob("**/*.html"):
        collector = ResourceCollector()
        collector.feed(page.read_text())
        assert collector.urls
        assert not [url for url in collector.urls if re.match(r"\w+://|//", url)], page
    for stylesheet in site_directory.glob("**/*.css"):
        assert not re.search(r"@import|url\([\"']?(https?:)?//", stylesheet.read_text())


@pytest.mark.parametrize(
    "target", ["absent.md", "absent.py", "index.md#absent", "#absent", "../README.md#absent"]
)
def test_build_rejects_broken_link(tmp_path, target):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("# Home\n")
    (tmp_path / "docs/index.md").write_text(f"# Index\n\n[valid](#index) [broken]({target})\n")
    with pytest.raises(SiteError, match="absent"):
        build_site(tmp_path, tmp_path / "site")


def test_source_files_name_existing_pages():
    directories = (".ci", "benchmarks", "docker", "examples", "native", "protos", "services", "src")
    suffixes = ("", ".cpp", ".hpp", ".proto", ".py", ".toml", ".yaml")
    for directory in directories:
        for path in (ROOT / directory).glob("**/*"):
            if path.suffix in suffixes and path.is_file() and "node_modules" not in path.parts:
                for page in re.findall(r"docs/[\w/-]+\.md", path.read_text()):
                    assert (ROOT / page).is_file(), path


def test_guides_are_within_word_limit():
    pages = [
        page
        for page in ROOT.glob("docs/**/*.md")
        if page.relative_to(ROOT / "docs").parts[0] not in LOOK_UP_DIRECTORIES
    ]
    word_count = sum(len(page.read_text().split()) for page in (ROOT / "README.md", *pages))
    assert word_count <= MAX_GUIDE_WORD_COUNT


def test_generated_pages_are_current():
    stale_names = [path.name for path, text in render_pages().items() if path.read_text() != text]
    assert not stale_names, "run `make docs`, and commit the result"


def test_settings_table_has_dotted_keys_defaults_and_bounds():
    class Inner(Settings):
        rate: float = Field(0.5, gt=0, description="The rate.")

    class Outer(Settings):
        count: int = Field(ge=1, le=1000, description="The count.")
        inner: Inner = Inner()

    assert format_settings_table(Outer, "a.").splitlines()[2:] == [
        "| `a.count` | required | The count. *Values:* an integer from 1 to 1,000. |",
        "| `a.inner.rate` | `0.5` | The rate. *Values:* a number > 0. |",
    ]


def test_help_text_is_escaped_outside_code_spans():
    text = "Use --set with\n a <b> | * in `x|*` or snake_case."
    assert escape_text(text) == r"Use `--set` with a &lt;b> \| \* in `x|*` or snake_case."

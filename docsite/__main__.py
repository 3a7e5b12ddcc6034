"""The command line: python -m docsite generate | build"""

import argparse
import sys

from docsite import ROOT
from docsite.site import SiteError, build_site

SITE_DIRECTORY = ROOT / "build/site"


def main() -> None:
    """Run the action that the command line names."""
    parser = argparse.ArgumentParser(prog="python -m docsite")
    parser.add_argument(
        "action",
        choices=["generate", "build"],
        help="generate rewrites the generated pages of docs/reference; build writes build/site",
    )
    if parser.parse_args().action == "generate":
        from docsite.reference import render_pages  # imports torch, which takes seconds

        for path, text in render_pages().items():
            path.write_text(text)
        return
    try:
        build_site(ROOT, SITE_DIRECTORY)
    except SiteError as error:
        sys.exit(str(error))
    print(f"The manual is at {(SITE_DIRECTORY / 'index.html').as_uri()}")
    print("Its search needs a server: python -m http.server --bind 127.0.0.1 -d build/site")


if __name__ == "__main__":
    main()

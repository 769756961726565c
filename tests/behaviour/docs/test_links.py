"""The pages' links, and the source files that they name, exist."""

import re

import pytest

from tests.support.outside import ROOT

DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS, *sorted(ROOT.glob("[ce]*/*/README.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert [
        (target, anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_readme_leads_to_every_page():
    assert set(DOCS) - {target for target, _ in links(ROOT / "README.md")} == set()


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/design/architecture.md"])
def test_the_files_that_a_contributor_is_sent_to_exist(page):
    named = re.findall(r"`(\w+/[\w/.-]+)`", (ROOT / page).read_text())
    assert named
    folders = (ROOT, ROOT / "server/turnkeep_server")
    assert [name for name in named if not any((each / name).exists() for each in folders)] == []

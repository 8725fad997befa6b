"""The manual refers only to files, headings and tests that exist."""

import re

import pytest
from support import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(CHECKOUT)})" not in readme] == []


def test_every_security_claim_names_a_test_that_exists():
    sources = "".join(path.read_text() for path in CHECKOUT.glob("tests/*/test_*.py"))
    tables = re.findall(
        r"\| Claim \| Test \|\n.*\n((?:\|.*\n)+)", (CHECKOUT / "docs/security.md").read_text()
    )
    rows = "".join(tables).splitlines()
    assert len(rows) > 20
    for row in rows:
        names = re.findall(r"`([^`]+)`", row.split("|")[-2])
        assert names, row
        for name in names:
            assert f"def {name}(" in sources or (CHECKOUT / name).is_file(), name

"""The docs' Python examples run, and their links lead somewhere."""

import re

import pytest

from support.needs import ROOT

PAGES = [
    page.relative_to(ROOT).as_posix() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def program(page):
    """The page's Python from its first block with an import. Those before that are fragments."""
    blocks = [code for kind, code in _FENCED.findall(text(page)) if kind == "python"]
    while blocks and not re.search(r"^(import|from) ", blocks[0], re.MULTILINE):
        del blocks[0]
    return "\n".join(blocks)


def text(page):
    return (ROOT / page).read_text("utf-8")


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", text(page)), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", sorted(filter(program, PAGES)))
def test_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)  # They may write files.
    exec(compile(program(page), page, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", _FENCED.sub("", text(page))):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken

"""What the manual says of the files and the code."""

import re
import tomllib

import pytest

from tests.support.helpers import ROOT
from tests.unit.test_compatibility import interface

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_flags_exist(page):
    text = page.read_text()
    for file, part in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if part:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert part in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings], (file, part)
    flags = interface()["flags"]
    for command, rest in re.findall(r"^(?:\S*/)?matchbench ([a-z]+) (--.*|\S+ --.*)", text, re.MULTILINE):
        assert set(re.findall(r"--[a-z-]+", rest.partition(" -- ")[0])) <= set(flags[command])


def test_the_layers_on_the_architecture_page_are_those_of_the_import_rules():
    table = (ROOT / "docs/architecture.md").read_text().partition("| Layer |")[2].partition("\n\n")[0]
    listed = [" | ".join(re.findall(r"`(\w+)`", row.split("|")[1])) for row in table.splitlines()[2:]]
    assert (
        listed == tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
    )

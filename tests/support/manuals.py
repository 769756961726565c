import re

from tests.support.outside import ROOT


def examples(page, heading):
    """The `sh` blocks under a heading of a docs page, up to the next heading."""
    text = (ROOT / "docs" / page).read_text()
    section = re.split(r"^#+ ", text.partition(f"# {heading}\n")[2], flags=re.M)[0]
    found = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    assert found, f"{page} has no example under {heading}"
    return found

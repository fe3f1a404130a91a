"""Finds the examples in the manual's pages."""

import re
import textwrap
from typing import NamedTuple

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```|(?<=\n\n)((?: {4}[^\n]*\n)+)", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    page: str
    line: int
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def examples(language):
    """An indented block, or a fenced one that names no language, counts as sh."""
    found = []
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            if (block[1] or "sh") == language:
                body = 3 if block[3] else 2
                line = text.count("\n", 0, block.start(body)) + 1
                found.append(
                    Example(str(page.relative_to(ROOT)), line, textwrap.dedent(block[body]))
                )
    assert found, f"the manual has no {language} example"
    return found

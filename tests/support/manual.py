"""The README and the pages of docs/, parsed."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from .programs import TESTS

ROOT = TESTS.parent
SHELL = ("", "sh", "console")


class Example(NamedTuple):
    """A block of code, or one command of a shell block."""

    language: str
    text: str


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.stem
        self._blocks = MarkdownIt().enable("table").parse(path.read_text())
        self._spans = [span for block in self._blocks for span in block.children or ()]

    @property
    def examples(self):
        found = []
        for block in self._blocks:
            if block.type in ("fence", "code_block"):
                if block.info in SHELL:
                    found += [Example("sh", command) for command in _commands(block.content)]
                else:
                    found.append(Example(block.info, block.content))
        return found

    def code(self, language):
        return [example.text for example in self.examples if example.language == language]

    @property
    def inline_code(self):
        return [span.content for span in self._spans if span.type == "code_inline"]

    @property
    def links(self):
        return [target for span in self._spans if (target := span.attrs.get("href") or span.attrs.get("src"))]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = [self._blocks[i + 1].content for i, block in enumerate(self._blocks) if block.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def _commands(text):
    """Leaves out what a block shows as output: the lines beside those with a prompt, a ready line or an error."""
    lines = text.replace("\\\n", "").splitlines()
    prompted = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return prompted or [line for line in lines if line and not re.match(r"ready |Error: |\S+:(//|\d)|--uri ", line)]


PAGES = {path.stem: Page(path) for path in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}

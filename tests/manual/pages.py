"""Reading the README and the manual: their prose, their fenced blocks and the commands in those."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

_FENCED = re.compile(
    r"^(?: *<!-- not run: (?P<reason>[^\n]+?) -->\n)?(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Command:
    words: list[str]
    shown: list[str]
    """The lines of its output that the page shows."""


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    why_not_run: str | None

    @property
    def file_name(self):
        """The file that it is, if its first line says so."""
        named = re.match(r"# ([\w./]+\.(?:py|toml))\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        if self.language == "console":
            parts = (part.splitlines() for part in re.split(r"^\$ ", self.text, flags=re.MULTILINE)[1:])
            return [Command(shlex.split(line, comments=True), shown) for line, *shown in parts]
        if self.language == "sh":
            lines = re.findall(r"(?:'[^']*'|#.*|[^'\n])+", self.text.replace("\\\n", " "))
            return [Command(words, []) for line in lines if (words := shlex.split(line, comments=True))]
        return []


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(text):
    return [Block(each["language"], textwrap.dedent(each["text"]), each["reason"]) for each in _FENCED.finditer(text)]


def prose(text):
    return re.sub(r"<!--.*?-->", "", _FENCED.sub("", text))


def anchors(text):
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

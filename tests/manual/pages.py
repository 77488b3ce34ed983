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
    r"^(?: *<!-- test: (?P<test>\w+) -->\n)?(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$",
    re.DOTALL | re.MULTILINE,
)
_PROGRAM = (
    r"(?:python[\d.]*|pytest|graphcheck|make|pip|uv|git|source|ruff|mypy) |(?:\.ci|\.venv/bin|scripts)/\S+ |\.ci/run$"
)


@dataclass(frozen=True)
class Command:
    words: list[str]
    shown: list[str]
    """The lines of its output that the page shows."""

    def __str__(self):
        return shlex.join(self.words)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    test: str | None
    """The test that runs it, if that is not the page's."""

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
    return [Block(each["language"], textwrap.dedent(each["text"]), each["test"]) for each in _FENCED.finditer(text)]


def prose(text):
    return re.sub(r"<!--.*?-->", "", _FENCED.sub("", text))


def inline_commands(text):
    """Those in prose, in tables and in the comments of a shell block. What is optional in one counts as given."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(text))]
    spans += [found for block in blocks(text) if block.commands for found in re.findall(r"#.*(pip .*)", block.text)]
    whole = (re.sub(r" \[(.*?)(?: \.\.\.)?\]", r" \1", span) for span in spans if re.match(_PROGRAM, span))
    return [Command(shlex.split(each), []) for each in whole]


def anchors(text):
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def without_figures(line):
    """Figures vary with the CPU, and the width of a column with what was left out. Digits in a name stay."""
    return " ".join(re.sub(r"(?<![\w.])-?\d[\d.,]*(e[-+]\d+)?", "0", line).split())


def first_missing(shown, printed):
    """The first shown line that does not follow the earlier ones in the output."""
    rest = map(without_figures, printed)
    for line in filter(None, map(without_figures, shown)):
        start = line.removesuffix("...").rstrip()
        if start and not any(each.startswith(start) if start != line else each == line for each in rest):
            return line
    return None

import io
import sys

from graphcheck.report.terminal import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_with_the_words_as_text(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    with progress() as tell:
        tell("running [bold]x\x1b[2J", 0.5)
    assert "━" * 10 + " " in screen.getvalue()
    assert "running [bold]x" in screen.getvalue()
    assert "\x1b[2J" not in screen.getvalue()


def test_a_log_gets_nothing(capsys):
    with progress() as tell:
        tell("running", 0.5)
    assert capsys.readouterr() == ("", "")

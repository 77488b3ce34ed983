"""Times graphcheck and its peers as whole processes, and prints a Markdown table. Models are kept in models/."""

import argparse
import compileall
import sys
from pathlib import Path

import graphcheck
from benchmarks.measuring import CommandFailed
from benchmarks.rows import ROWS, Setup


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", metavar="ROW", nargs="*", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--repeats", metavar="N", type=int, default=3, help="keep the fastest of N runs (default: 3)")
    parser.add_argument("--tf1-python", metavar="PATH", help="a Python with TensorFlow 1.15, for the original tool")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    # pip has compiled the peers, but does not compile an editable install.
    compileall.compile_dir(Path(graphcheck.__file__).parent, quiet=1)
    setup, failed = Setup(arguments.repeats, arguments.tf1_python), False
    print("| Work | graphcheck | Peer | Ratio |\n| --- | --- | --- | --- |")
    for row in arguments.rows or ROWS:
        try:
            for cells in ROWS[row](setup):
                print("|", " | ".join(map(str, cells)), "|", flush=True)
        except (CommandFailed, OSError) as error:
            print(f"{row} is unmeasured: {error}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

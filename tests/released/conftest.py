from pathlib import Path

# The programs and recorded cases run in a copy, in a process of their own: they register passes, and some must fail.
collect_ignore = [path.name for path in Path(__file__).parent.iterdir() if path.is_dir()]

"""Patterns of the passes that simplify or reorder data movement."""

from graphcheck.fuzz.sketch import Sketch, pattern


@pattern("convert_squeeze_to_reshape", misses={"free size": "is not static"})
def squeezed(g: Sketch) -> str:
    rows = None if g.miss("free size") else g.size()
    return g.Squeeze(g.operand((rows, 1, g.size())), squeeze_dims=[g.choice(1, -2)])

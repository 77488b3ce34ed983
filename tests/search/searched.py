"""The verdict on two models with the search at its usual budget."""

import re
import shlex

import numpy as np

from tests.verify.written import assert_different, judged


def searched(before, after, **options):
    return judged(before, after, samples=None, **options)


def integers(*values):
    return np.array(values, np.int64)


def assert_only_a_search_finds(before, after, saying, **options):
    """And the option that the verdict offers, if it is a range or a size, does rule the witness out."""
    assert judged(before, after, samples=None, search=0, **options).verdict != "different"
    result = searched(before, after, **options)
    assert_different(result, saying)
    assert "found outside the main samples" in result.reason
    words = shlex.split(result.reason.rpartition("to rule such inputs out, give ")[2])
    if words[0] != "--data":
        stated = {"--dim": {}, "--range": {}}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            name, _, span = value.rpartition("=")
            ends = [int(each) for each in re.split(r",|\.\.", span)]
            stated[flag][name] = ends[0], ends[-1]
        again = searched(before, after, **options | {"dims": stated["--dim"], "ranges": stated["--range"]})
        assert again.verdict != "different", again.reason
    return result

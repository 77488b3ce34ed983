"""Runs two language models on 64 tokens and prints their gap: python onnxruntime_script.py BEFORE AFTER SAMPLES"""

import sys

import numpy as np
import onnxruntime

TOKENS = 64


def feeds(session, rng):
    known = {
        "input_ids": rng.integers(1000, 20000, (1, TOKENS)),
        "attention_mask": np.ones((1, TOKENS), np.int64),
        "token_type_ids": np.zeros((1, TOKENS), np.int64),
        "position_ids": np.arange(TOKENS)[None],
    }
    return {
        each.name: known[each.name] if each.name in known else np.zeros((1, each.shape[1], 0, each.shape[3]), "f")
        for each in session.get_inputs()
    }


def main(before, after, samples):
    sessions = [onnxruntime.InferenceSession(path) for path in (before, after)]
    for seed in range(int(samples)):
        given = feeds(sessions[0], np.random.default_rng(seed))
        expected, got = (session.run(None, given) for session in sessions)
        print(max(float(np.abs(a - b).max()) for a, b in zip(expected, got, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])

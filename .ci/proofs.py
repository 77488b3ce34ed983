"""Holds `diff` to the labelled pairs and the corpus of a scoring folder: python .ci/proofs.py FOLDER."""

import json
import sys
from pathlib import Path

import graphcheck

LEAST_PROVED = 0.85


def described(pattern):
    for path in sorted(Path(sys.argv[1]).glob(pattern)):
        facts = json.loads(path.read_text())
        yield path.parent, facts, {side: list(facts[side]) for side in ("inputs", "outputs") if facts.get(side)}


def is_proved(before, after, ends):
    try:
        return graphcheck.diff(before, after, **ends).proved
    except graphcheck.GraphcheckError:
        return False


def pairs(pattern, is_wanted):
    return {
        folder.name: is_proved(folder / facts["before"], folder / facts["after"], ends)
        for folder, facts, ends in described(pattern)
        if is_wanted(facts)
    }


def is_plain(facts):
    formats = {Path(facts[side]).suffix for side in ("before", "after")}
    return facts["expected"] == "equivalent" and facts["precision"] == "float" and len(formats) == 1


def is_deployment_proved(path, ends):
    model = graphcheck.load(path)
    return is_proved(model, graphcheck.transform(model, "deploy", verify=False, **ends), ends)


def holds(title, proved, *, wanted, share):
    others = [name for name in proved if proved[name] != wanted]
    print(f"{title}: {sum(proved.values())} of {len(proved)} proved; the exceptions are {others}")
    return bool(proved) and len(proved) - len(others) >= share * len(proved)


def main():
    faulty = pairs("*pairs/*/pair.json", lambda facts: facts["expected"] != "equivalent")
    corpus = {
        folder.name: is_deployment_proved(folder / facts["model"], ends)
        for folder, facts, ends in described("corpus/*/source.json")
    }
    results = [
        holds("faulty pairs", faulty, wanted=False, share=1),
        holds("sound float pairs of one format", pairs("pairs/*/pair.json", is_plain), wanted=True, share=LEAST_PROVED),
        holds("deploy", corpus, wanted=True, share=LEAST_PROVED),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

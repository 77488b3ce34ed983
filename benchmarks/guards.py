"""How many ONNX rewrites that each omit one guard does the fuzzer catch, with no example given?

python -m benchmarks.guards [WORD ...]        the faulty rewrites
python -m benchmarks.guards --sound 20000     all the same rules with their guards, where every fault is a false alarm
"""

import argparse
import statistics
import sys

import graphcheck
from tests.guards import FAULTY, all_sound

_WANTED_SHARE = 0.95


def hunt(words, examples, seed):
    chosen = {name: rewrite for name, rewrite in FAULTY.items() if any(word in name for word in words or [""])}
    sizes, counts = [], []
    for name, rewrite in chosen.items():
        campaign = graphcheck.fuzz_rewrite(rewrite, format="onnx", examples=examples, seed=seed).campaign
        found = f"SURVIVED, fired {campaign.fired}"
        for outcome in (each.outcome for each in campaign.findings):
            found = f"{outcome.kind}, {len(outcome.example.ops)} nodes"
            sizes.append(len(outcome.example.ops))
            counts.append(campaign.examples)
        print(f"{found:28} {campaign.examples:5} examples  {name}", flush=True)
    size, count = (statistics.median(each or [0]) for each in (sizes, counts))
    print(f"caught {len(sizes)} of {len(chosen)}; medians of {size:g} nodes and {count:g} examples")
    return len(sizes) >= _WANTED_SHARE * len(chosen)


def clear(examples, seed):
    report = graphcheck.fuzz_rewrite(all_sound, format="onnx", examples=examples, seed=seed, keep_going=True)
    print(report)
    print(f"{report.campaign.examples / report.campaign.seconds:.0f} graphs a second")
    return report.passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the rewrites whose names hold one of these")
    parser.add_argument("--examples", type=int, default=1000)
    parser.add_argument("--sound", type=int, metavar="EXAMPLES")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.sound:
        return int(not clear(arguments.sound, arguments.seed))
    return int(not hunt(arguments.words, arguments.examples, arguments.seed))


if __name__ == "__main__":
    sys.exit(main())

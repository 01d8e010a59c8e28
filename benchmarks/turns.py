"""The CPU rows of `pytest benchmarks/`, with the systems taking turns: for a machine whose speed drifts.

python -m benchmarks.turns
"""

import time
import timeit

import numpy as np

import lightkern as lk
from benchmarks import own_work, torch_work
from benchmarks.shapes import SIZES, Work, least_bytes
from benchmarks.variants import OWN, TORCH_EAGER

ROUNDS, SECONDS_A_TURN = 15, 0.02
LEFT_OUT = ("unfused", "not replayed")
DENSE = ("exact Adam", "fused Adam")  # they visit every row, which takes too long at a million


def take_turns(works: dict[str, Work]) -> dict[str, np.ndarray]:
    """Each one's seconds a call, in each round."""
    calls = {
        name: max(1, int(SECONDS_A_TURN / min(timeit.repeat(work, number=1, repeat=3)))) for name, work in works.items()
    }

    def turn(name: str) -> float:
        time.sleep(0.02)  # the threads of the system before this one spin for a while
        works[name]()
        return timeit.timeit(works[name], number=calls[name]) / calls[name]

    return dict(zip(works, np.transpose([list(map(turn, works)) for _ in range(ROUNDS)]), strict=True))


def main() -> None:
    device = lk.get_device("cpu")
    copy, copied = own_work.copy(device)
    print(
        "| Work | Size | Variant | µs | PyTorch's best, µs | Ratio | Of the copy rate |\n|---|---|---|--:|--:|--:|--:|"
    )
    for work in OWN:
        for name, size in SIZES.items():
            skipped = LEFT_OUT + DENSE * (name != "example")
            ours = {k: getattr(own_work, work)(device, size, **v) for k, v in OWN[work].items() if k not in skipped}
            peers = {
                k: getattr(torch_work, work)("cpu", size, **v) for k, v in TORCH_EAGER[work].items() if k not in skipped
            }
            times = take_turns(ours | peers | {"copy": copy})
            best, moved = min((times[peer] for peer in peers), key=np.median), least_bytes(work, size)
            for variant in ours:
                share = f"{np.median(times['copy'] / times[variant]) * moved / copied:.0%}" if moved else ""
                cells = [f"{1e6 * np.median(seconds):,.1f}" for seconds in (times[variant], best)]
                cells += [f"{np.median(best / times[variant]):.1f}x", share]
                print(f"| {' | '.join([work, name, variant, *cells])} |")


if __name__ == "__main__":
    main()

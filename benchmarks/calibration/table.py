"""The study's table, in Markdown, and the targets that it misses."""

from collections import Counter
from collections.abc import Mapping, Sequence

from benchmarks.calibration.ioi import random_circuit
from hypotest.testing.calibration import kinds
from hypotest.testing.calibration.kinds import CLEAR, FALSE, LEAST_SURVIVING, MOST_WRONG, Kind
from hypotest.testing.calibration.study import Judged

GPT2 = "random, on GPT-2"
KINDS = kinds.KINDS | {"random_circuit": Kind(GPT2, "Random circuit on IOI", 100, random_circuit)}
VERDICTS = ("survived", "inconclusive", "falsified")
Results = Mapping[str, Sequence[Judged]]


def table(results: Results) -> str:
    lines = ["| Hypotheses | Cases | SURVIVED | INCONCLUSIVE | FALSIFIED | Usual practice accepts |", "|---" * 6 + "|"]
    for group in dict.fromkeys(KINDS[name].group for name in results):
        names = [name for name in results if KINDS[name].group == group]
        lines.append(_row(f"**{group[0].upper()}{group[1:]}**", [case for name in names for case in results[name]]))
        lines += [_row(KINDS[name].label, results[name]) for name in names]
    return "\n".join(lines)


def _row(label: str, cases: Sequence[Judged]) -> str:
    counts = [sum(case["verdict"] == verdict for case in cases) for verdict in VERDICTS]
    cells = [f"{count} ({count / len(cases):.0%})" for count in [*counts, sum(case["usual"] for case in cases)]]
    return f"| {' | '.join([label, str(len(cases)), *cells])} |"


def misses(results: Results) -> list[str]:
    """The limits on wrong verdicts hold for each kind, and the one on surviving for the clear kinds together."""
    missed, clear = [], list[str]()
    for name, cases in results.items():
        kind, counts = KINDS[name], Counter(case["verdict"] for case in cases)
        wrong = "survived" if kind.group in (FALSE, GPT2) else "falsified"
        if counts[wrong] > MOST_WRONG * len(cases):
            missed.append(f"{kind.label}: {counts[wrong]} of {len(cases)} were wrongly {wrong.upper()}.")
        clear += counts.elements() if kind.group == CLEAR else []
    if clear.count("survived") < LEAST_SURVIVING * len(clear):
        missed.append(f"Only {clear.count('survived')} of {len(clear)} true ones with a clear margin SURVIVED.")
    return missed

"""How often verdicts are false, and how often a real effect is found, in simulated studies."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np
import pandas as pd
from numpy.random import Generator
from tabulate import tabulate

from spgd.study.checks import Margins
from spgd.study.metric import Criterion, metric_of
from spgd.study.sequential import more_seeds
from spgd.verdicts.family import judge
from spgd.verdicts.paired import Comparison
from spgd.verdicts.pairs import Pairs
from spgd.verdicts.scales import count_runs

Draw = Callable[[Generator, int], Comparison]
WINNER = ["better", "worse"]
FIRST_SEEDS, MAX_SEEDS = 5, 80


def comparison(
    ours: np.ndarray,
    theirs: np.ndarray,
    name: str,
    overlap: float = 0,
    margin: float | None = None,
    **columns: int,
) -> Comparison:
    metric, seeds = metric_of(name), list(range(len(ours)))
    margin = getattr(Margins(), metric.margin) if margin is None else margin
    criterion = Criterion(metric, 1 if metric.better == "higher" else -1, margin)
    scale, runs = count_runs(
        pd.DataFrame({name: np.concatenate([ours, theirs]), **columns}), criterion
    )
    pairs = Pairs(scale, runs[np.array(seeds)], runs[len(seeds) + np.array(seeds)])
    return Comparison({}, criterion, seeds, pairs, overlap)


def accuracies(rng: Generator, seeds: int, effect: float = 0) -> np.ndarray:
    """On 1,000 new test rows, so that a delta has a standard deviation of 1.9 points."""
    rate = rng.uniform(0.7, 0.8, seeds)
    return np.array([rng.binomial(1000, rate + shift) / 1000 for shift in (effect, 0)])


def accuracy(rng: Generator, seeds: int, effect: float = 0) -> Comparison:
    ours, theirs = accuracies(rng, seeds, effect)
    return comparison(ours, theirs, "test_accuracy")


def skewed_loss(rng: Generator, seeds: int, ratio: float = 1) -> Comparison:
    """Seeds differ by orders of magnitude, and one run in twenty ends a thousand times higher."""
    spikes = 1000.0 ** (rng.random((2, seeds)) < 0.05)
    ours, theirs = rng.lognormal(0, 2, seeds) * rng.lognormal(0, 0.3, (2, seeds)) * spikes
    return comparison(ratio * ours, theirs, "final_loss")


def failing(rng: Generator, seeds: int, share: float = 0.2) -> Comparison:
    """The candidate is 1.5 points ahead, except where it diverges."""
    ours, theirs = accuracies(rng, seeds, 0.015)
    return comparison(np.where(rng.random(seeds) < share, np.nan, ours), theirs, "test_accuracy")


def coin_flips(
    rng: Generator, seeds: int, tuned: bool = False, corrected: bool = True
) -> Comparison:
    """Two kernel classifiers on 150 rows with random labels, which each seed splits anew."""
    x, y = rng.normal(size=(150, 8)), rng.choice([-1.0, 1.0], (150, 1))
    distances = ((x[:, None] - x) ** 2).sum(axis=2)
    local = [np.exp(-distances / width) for width in (1, 0.3, 4)]
    linear = [x[:, :columns] @ x[:, :columns].T for columns in (8, 2, 5)]
    places = rng.random((150, seeds)).argsort(axis=0)
    test, validation, train = places < 30, (places >= 30) & (places < 54), places >= 54

    def scores(kernels: list[np.ndarray], fitted: np.ndarray, judged: np.ndarray) -> np.ndarray:
        right = np.sign(np.array(kernels) @ (y * fitted)) == y
        return (right & judged).sum(axis=1) / judged.sum(axis=0)

    ours, theirs = (
        scores(each, ~test, test)[tuned * scores(each, train, validation).argmax(0), range(seeds)]
        for each in (local, linear)
    )
    return comparison(ours, theirs, "test_accuracy", overlap=corrected * 30 / 120)


def studies(draw: Draw, seeds: int, runs: int) -> pd.DataFrame:
    rng = np.random.default_rng([seeds, 0])
    return pd.DataFrame(judge([draw(rng, seeds).evidence])[0] for _ in range(runs))


def sequential_studies(effect: float, runs: int) -> pd.DataFrame:
    """Each stops at the first round with a verdict."""
    rounds = more_seeds(list(range(FIRST_SEEDS)), MAX_SEEDS)
    sizes, rng, rows = (
        [*accumulate(map(len, rounds), initial=FIRST_SEEDS)],
        np.random.default_rng(0),
        [],
    )
    for _ in range(runs):
        ours, theirs = accuracies(rng, MAX_SEEDS, effect)
        for n in sizes:
            (row,) = judge([comparison(ours[:n], theirs[:n], "test_accuracy").evidence], len(sizes))
            if row["verdict"] != "undecided":
                break
        rows.append(row)
    return pd.DataFrame(rows)


def share(rows: pd.DataFrame, verdicts: list[str]) -> float:
    return rows["verdict"].isin(verdicts).mean()


def main(runs: int = 2000) -> None:
    cases: list[tuple[str, Draw, list[int], list[str]]] = [
        ("Identical optimizers", accuracy, [3, 10, 30], WINNER),
        ("Coin-flip table", coin_flips, [30, 200], WINNER),
        ("Coin-flip table, tuned", partial(coin_flips, tuned=True), [30, 200], WINNER),
        ("Coin-flip table, uncorrected", partial(coin_flips, corrected=False), [30, 200], WINNER),
        ("Skewed losses", skewed_loss, [3, 10, 30], WINNER),
        ("Failures on one side", failing, [10, 30], ["better", "equivalent"]),
        ("Two points ahead", partial(accuracy, effect=0.02), [3, 10, 30], ["better"]),
        ("A third of a skewed loss", partial(skewed_loss, ratio=1 / 3), [3, 10, 30], ["better"]),
    ]
    rows = [
        (name, seeds, " or ".join(verdicts), f"{share(studies(draw, seeds, runs), verdicts):.1%}")
        for name, draw, counts, verdicts in cases
        for seeds in counts
    ]
    print(tabulate(rows, ["Truth", "Seeds", "Verdict", "Studies"]), end="\n\n")
    for effect in (0, 0.01, 0.02, 0.04):
        stopped = sequential_studies(effect, runs)
        fixed = studies(partial(accuracy, effect=effect), MAX_SEEDS, runs)
        counts = (
            {name: f"{y:.1%}" for name, y in each["verdict"].value_counts(normalize=True).items()}
            for each in (stopped, fixed)
        )
        print(
            f"{100 * effect:g} points ahead: {next(counts)} with {stopped['n'].mean():.0f} seeds "
            f"on average; {next(counts)} with always {MAX_SEEDS}"
        )


if __name__ == "__main__":
    main()

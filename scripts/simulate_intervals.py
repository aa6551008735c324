"""How often the 95% intervals hold the population's value, in a seeded simulation.

usage: python scripts/simulate_intervals.py [TRIALS]

Each trial draws rows with replacement from one finite population, so the true values are known exactly: they are
the metrics of the whole population.
"""

import logging
import sys
from collections import Counter

import numpy as np
import pyarrow as pa

import mlbatch

METRICS = ["f1_micro", "f1_macro", "f1_samples", "ndcg@3", "average_precision_macro", "roc_auc_macro"]
USERS, ROWS_EACH, LABELS = 20_000, 5, 10
SAMPLED_ROWS = 3000


def population() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Truth and two models' scores. A user's rows are alike, and the second half swaps the models, so they tie."""
    random = np.random.default_rng(0)

    def noise() -> np.ndarray:
        shared = random.normal(size=(USERS // 2, LABELS)).repeat(ROWS_EACH, axis=0)
        return 0.96 * shared + 0.28 * random.normal(size=shared.shape)

    truth = noise() < np.linspace(-0.3, -1.5, LABELS)
    first, second = (1 / (1 + np.exp(0.5 - (2 * truth - 1) - noise())) for _ in range(2))
    return np.vstack([truth, truth]), np.vstack([first, second]), np.vstack([second, first])


def evaluated(truth: np.ndarray, scores: np.ndarray, rows: np.ndarray, **options: object) -> mlbatch.Result:
    columns = {"y_true": truth, "y_score": scores}
    table = {name: pa.FixedSizeListArray.from_arrays(matrix[rows].ravel(), LABELS) for name, matrix in columns.items()}
    return mlbatch.evaluate(table | {"user": np.arange(len(rows)) // ROWS_EACH}, metric=METRICS, workers=1, **options)


def simulate(trials: int) -> dict[str, dict[str, float]]:
    truth, first, second = population()
    known = evaluated(truth, first, np.arange(len(truth))).metrics
    hits: dict[str, Counter] = {}
    for trial in range(trials):
        random = np.random.default_rng([1, trial])
        rows = random.integers(0, len(truth), SAMPLED_ROWS)
        users = random.integers(0, USERS, (SAMPLED_ROWS // ROWS_EACH, 1))
        grouped = (users * ROWS_EACH + np.arange(ROWS_EACH)).ravel()
        results = {
            "Independent rows": evaluated(truth, first, rows, ci=True),
            "Dependent rows, `--ci-unit`": evaluated(truth, first, grouped, ci=True, ci_unit="user"),
            "Dependent rows, taken as independent": evaluated(truth, first, grouped, ci=True),
        }
        for case, result in results.items():
            case_hits = hits.setdefault(case, Counter())
            for name, interval in result.intervals.items():
                if interval and interval[0] <= known[name] <= interval[1]:
                    case_hits[name] += 1
        changes = mlbatch.compare(results["Independent rows"], evaluated(truth, second, rows, ci=True)).metrics
        called = {name: change["verdict"] != "unclear" for name, change in changes.items()}
        hits.setdefault("Equal models called different", Counter()).update(called)
    return {case: {name: count[name] / trials for name in METRICS} for case, count in hits.items()}


if __name__ == "__main__":
    logging.getLogger("mlbatch").setLevel(logging.ERROR)
    print("| | " + " | ".join(f"`{name}`" for name in METRICS) + " |\n|:--" + "|--:" * len(METRICS) + "|")
    for case, shares in simulate(int(sys.argv[1]) if sys.argv[1:] else 1000).items():
        print(f"| {case} | " + " | ".join(f"{share:.1%}" for share in shares.values()) + " |")

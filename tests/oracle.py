"""Every metric by its definition, in fractions, with no code from the package. Ties try all orders."""

import math
from dataclasses import dataclass, field
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import chain, permutations, product

BOTTOM = (0, 0)


@dataclass
class Data:
    labels: list
    truth: list
    pred: list
    scores: list = None  # A dict of label to score for each row.
    weights: list = None
    zero_division: object = 0
    both_empty: object = 0
    gains: dict = field(default_factory=dict)
    own_labels: set = None  # Of a slice, where no labels are declared.

    @property
    def row_weights(self):
        return [Fraction(weight) for weight in self.weights or [1] * len(self.truth)]


def mean(values, weights):
    kept = [(value, weight) for value, weight in zip(values, weights) if value != "skip"]
    total = sum(weight for _, weight in kept)
    return sum(value * weight for value, weight in kept) / Fraction(total) if total else None


def root(value):
    with localcontext(prec=60):
        return Fraction((Decimal(value.numerator) / value.denominator).sqrt())


def ratio(stem, data, tp, fp, fn, tn):
    if stem == "mcc":
        spread = Fraction((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
        return (tp * tn - fp * fn) / root(spread) if spread else 0
    if stem == "specificity":
        return Fraction(tn) / (tn + fp) if tn + fp else data.zero_division
    if stem[0] == "f":
        square = Fraction(stem[1:]) ** 2
        top, bottom = (1 + square) * tp, (1 + square) * tp + square * fn + fp
    else:
        top, bottom = tp, tp + {"precision": fp, "recall": fn, "jaccard": fp + fn}[stem]
    return Fraction(top) / bottom if bottom else data.zero_division if tp + fp + fn else data.both_empty


def label_counts(data, label):
    rows = list(zip(data.truth, data.pred, data.row_weights))
    cases = ((True, True), (False, True), (True, False), (False, False))
    return [sum(weight for true, pred, weight in rows if (label in true, label in pred) == case) for case in cases]


def averaged_ratio(stem, average, data):
    if average == "samples":
        rows = [ratio(stem, data, len(t & p), len(p - t), len(t - p), 0) for t, p in zip(data.truth, data.pred)]
        return mean(rows, data.row_weights)
    counts = [label_counts(data, label) for label in data.labels]
    pooled = [sum(each[place] for each in counts) for place in range(4)]
    if average == "micro":
        return ratio(stem, data, *pooled)
    if average == "binary":
        return ratio(stem, data, *label_counts(data, data.labels[-1]))
    if average == "weighted" and not pooled[0] + pooled[2]:
        plain = stem == "specificity" or pooled[1]
        return 0 if stem == "mcc" else data.zero_division if plain else data.both_empty
    counts = [each for label, each in zip(data.labels, counts) if data.own_labels is None or label in data.own_labels]
    weights = [tp + fn if average == "weighted" else 1 for tp, _, fn, _ in counts]
    return mean([ratio(stem, data, *each) for each in counts], weights)


def orders(scores):
    ties = [[label for label in scores if scores[label] == level] for level in sorted(set(scores.values()))[::-1]]
    return [list(chain(*order)) for order in product(*map(permutations, ties))]


def discount(rank):
    return Fraction(1 / math.log2(rank + 1))


def hit_ranks(true, order, k):
    return [rank for rank, label in enumerate(order, 1) if label in true and rank <= k]


def ideal_dcg(size, k):
    return sum(map(discount, range(1, min(size, k) + 1)))


BY_ORDER = {
    "precision": lambda t, order, k: Fraction(len(hit_ranks(t, order, k)), k),
    "recall": lambda t, order, k: Fraction(len(hit_ranks(t, order, k)), len(t)),
    "hit_rate": lambda t, order, k: int(bool(hit_ranks(t, order, k))),
    "one_error": lambda t, order, k: int(not hit_ranks(t, order, 1)),
    "r_precision": lambda t, order, k: Fraction(len(hit_ranks(t, order, len(t))), len(t)),
    "mrr": lambda t, order, k: sum(Fraction(1, rank) for rank in hit_ranks(t, order, k)[:1]),
    "ndcg": lambda t, order, k: sum(map(discount, hit_ranks(t, order, k))) / ideal_dcg(len(t), k),
    "map": lambda t, order, k: (
        sum(Fraction(hits, rank) for hits, rank in enumerate(hit_ranks(t, order, k), 1)) / Fraction(min(k, len(t)))
    ),
}


def level(scores, label):
    return (1, scores[label]) if label in scores else BOTTOM


def as_high(scores, label, among):
    return sum(level(scores, other) >= level(scores, label) for other in among)


BY_LEVELS = {
    "lrap": lambda t, s, labels: (
        mean([Fraction(as_high(s, x, t), as_high(s, x, labels)) for x in t], [1] * len(t)) if t else 1
    ),
    "ranking_loss": lambda t, s, labels: Fraction(
        sum(as_high(s, x, set(labels) - t) for x in t), max(len(t) * (len(labels) - len(t)), 1)
    ),
    "coverage_error": lambda t, s, labels: max((as_high(s, x, labels) for x in t), default=0),
}
BY_SETS = {
    "exact_match": lambda t, p, labels: int(t == p),
    "hamming_loss": lambda t, p, labels: Fraction(len(t ^ p), len(labels)),
    "cardinality_true": lambda t, p, labels: len(t),
    "cardinality_pred": lambda t, p, labels: len(p),
}


def area(stem, data, labels):
    """The value and the support, or None where undefined."""
    rows = list(zip(data.truth, data.scores, data.row_weights))
    entries = [(level(scores, x), x in true, weight) for true, scores, weight in rows for x in labels if weight]
    true, false = ([(at, weight) for at, is_true, weight in entries if is_true == side] for side in (True, False))
    support, others = (sum(weight for _, weight in side) for side in (true, false))
    if not support or (stem == "roc_auc" and not others):
        return None
    if stem == "roc_auc":
        wins = sum(w * v * (2 * (at > other) + (at == other)) for at, w in true for other, v in false)
        return wins / (2 * support * others), support

    def above(side, at):
        return sum(weight for other, weight in side if other >= at)

    return sum(w * above(true, at) / above(true + false, at) for at, w in true) / support, support


def averaged_area(stem, average, data):
    groups = [data.labels] if average == "micro" else [[label] for label in data.labels]
    groups = groups[-1:] if average == "binary" else groups
    found = [each for labels in groups if (each := area(stem, data, labels))]
    return mean([value for value, _ in found], [support if average == "weighted" else 1 for _, support in found])


def top(scores, k, labels):
    return sorted(scores, key=lambda label: (-scores[label], labels.index(label)))[:k]


def propensity_scored(stem, k, data):
    def gain(true, order):
        terms = [
            Fraction(data.gains[order[rank - 1]]) * (discount(rank) if stem == "psndcg" else 1)
            for rank in hit_ranks(true, order, k)
        ]
        return sum(terms) / (ideal_dcg(len(true), k) if stem == "psndcg" and true else Fraction(1))

    found = mean([gain(t, top(s, k, data.labels)) for t, s in zip(data.truth, data.scores)], data.row_weights)
    ideal = mean([gain(t, sorted(t, key=data.gains.get, reverse=True)) for t in data.truth], data.row_weights)
    return found / ideal if ideal else 0


def cells(data, labels):
    """(probability, truth, weight) for each row and label."""
    rows = zip(data.truth, data.scores, data.row_weights)
    return [(Fraction(scores.get(x, 0)), int(x in true), weight) for true, scores, weight in rows for x in labels]


def log_loss(p, y, epsilon=Fraction(1, 2**52)):
    return Fraction(-math.log(min(max(p if y else 1 - p, epsilon), 1 - epsilon)))


BY_CELL = {"brier": lambda p, y: (p - y) ** 2, "log_loss": log_loss}


def calibration_error(some):
    """The weighted mean over the bins of |mean probability - share that is true|."""
    bins = [[cell for cell in some if min(math.floor(10 * cell[0]), 9) == number] for number in range(10)]
    sizes = [sum(weight for _, _, weight in each) for each in bins]
    errors = [abs(sum((p - y) * w for p, y, w in each)) / size if size else 0 for each, size in zip(bins, sizes)]
    return mean(errors, sizes)


def calibration(name, k, data):
    if name == "ece":
        return calibration_error(cells(data, data.labels))
    if name == "ece_macro":
        labels = data.labels if data.own_labels is None else data.own_labels
        return mean([calibration_error(cells(data, [label])) for label in labels], [1] * len(labels))
    rows = zip(data.truth, data.scores, data.row_weights)
    return calibration_error([(Fraction(s[x]), int(x in t), w) for t, s, w in rows for x in top(s, k, data.labels)])


def confusion_matrix(data):
    rows = list(zip(data.truth, data.pred, data.row_weights))
    return [[sum(w for t, p, w in rows if (t, p) == ({x}, {y})) for y in data.labels] for x in data.labels]


def accuracy(matrix):
    return sum(row[place] for place, row in enumerate(matrix)) / sum(map(sum, matrix))


def balanced_accuracy(matrix):
    recalls = [row[place] / sum(row) for place, row in enumerate(matrix) if sum(row)]
    return sum(recalls) / len(recalls)


def kappa(matrix):
    chance = sum(sum(row) * sum(column) for row, column in zip(matrix, zip(*matrix))) / sum(map(sum, matrix)) ** 2
    return (accuracy(matrix) - chance) / (1 - chance) if chance < 1 else None


BY_MATRIX = {"accuracy": accuracy, "balanced_accuracy": balanced_accuracy, "kappa": kappa}


def exact(name, data):
    """Raises KeyError for a metric that has no entry here."""
    weights = data.row_weights
    stem, _, k = name.partition("@")
    k = int(k or 10**9)
    if not sum(weights):
        return None
    if name in BY_SETS:
        return mean([BY_SETS[name](t, p, data.labels) for t, p in zip(data.truth, data.pred)], weights)
    if name in BY_MATRIX:
        return BY_MATRIX[name](confusion_matrix(data))
    if name in BY_CELL:
        every = cells(data, data.labels)
        return mean([BY_CELL[name](p, y) for p, y, _ in every], [weight for _, _, weight in every])
    if stem in ("ece", "ece_macro"):
        return calibration(name, k, data)
    if name == "lwlrap":
        rows = [BY_LEVELS["lrap"](t, s, data.labels) for t, s in zip(data.truth, data.scores)]
        found = mean(rows, [weight * len(true) for weight, true in zip(weights, data.truth)])
        return data.zero_division if found is None else found
    if name == "f1_of_means":
        precision, recall = (averaged_ratio(stem, "macro", data) for stem in ("precision", "recall"))
        if precision is None or recall is None:
            return None
        return 2 * precision * recall / (precision + recall) if precision + recall else 0
    if name in BY_LEVELS:
        return mean([BY_LEVELS[name](t, s, data.labels) for t, s in zip(data.truth, data.scores)], weights)
    if stem in BY_ORDER:
        rows = [
            [BY_ORDER[stem](t, order, k) for order in orders(s)] if t else [int(stem == "one_error")]
            for t, s in zip(data.truth, data.scores)
        ]
        return mean([mean(row, [1] * len(row)) for row in rows], weights)
    if stem in ("psp", "psndcg"):
        return propensity_scored(stem, k, data)
    if stem == "label_coverage":
        rows = [(t, s) for t, s, weight in zip(data.truth, data.scores, weights) if weight]
        true = {label for t, _ in rows for label in t}
        return Fraction(len({x for t, s in rows for x in t & set(top(s, k, data.labels))}), max(len(true), 1))
    stem, _, average = name.rpartition("_")
    formula = {"average_precision": averaged_area, "roc_auc": averaged_area}.get(stem, averaged_ratio)
    return formula(stem, average, data)


def value(name, data):
    found = exact(name, data)
    return None if found in (None, "skip") else float(found)


# These hold roots, logarithms or long sums, so their last bit may differ from the oracle's.
INEXACT = (
    "mcc",
    "ndcg",
    "map",
    "mrr",
    "hit_rate",
    "one_error",
    "psp",
    "psndcg",
    "f1_of_means",
    "brier",
    "log_loss",
    "ece",
)

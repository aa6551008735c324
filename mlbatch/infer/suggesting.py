"""What `inspect` suggests where a run could not tell its columns. A person checks it; no run guesses like this."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from mlbatch.decode.reading import Role
from mlbatch.infer.columns import USUAL
from mlbatch.infer.fields import FieldSample, Holds

_LIKE_AN_ID = re.compile(r"(?i)(?:^|[_-])(?:id|key)$")


def suggested_options(by_table: Sequence[list[FieldSample]], given: dict[str, Any]) -> dict[str, Any]:
    """For what is not `given`, and as far as the fields leave one likely choice."""
    options: dict[str, Any] = {}
    truth = _likeliest(by_table[-1], Holds.LABELS, USUAL[Role.TRUTH])
    if truth is not None and not given.get("truth"):
        options["truth"] = truth.path
    if not given.get("pred") and not given.get("score"):
        options |= _of_predictions([field for field in by_table[0] if field is not truth])
    if len(by_table) > 1 and not given.get("id") and not given.get("by_position"):
        options |= _of_ids(*by_table)
    return options


def _likeliest(fields: list[FieldSample], holds: Holds, names: Sequence[str]) -> FieldSample | None:
    fitting = [field for field in fields if field.holds is holds]
    named = [field for field in fitting if field.name.lower() in names]
    return next((some[0] for some in (named, fitting) if len(some) == 1), None)


def _of_predictions(fields: list[FieldSample]) -> dict[str, Any]:
    if pairs := _likeliest(fields, Holds.PAIRS, USUAL[Role.SCORE]):
        return {"score": pairs.path}
    if scores := _likeliest(fields, Holds.NUMBERS, (*USUAL[Role.SCORE], "confidences")):
        lengths = list(map(len, scores.values))
        beside = [
            field
            for field in fields
            if field.holds is Holds.LABELS and field.parent == scores.parent and list(map(len, field.values)) == lengths
        ]
        # Of ids and names for the same scores, the names are the likelier to match the truth.
        labels = min(beside, key=lambda field: "id" in field.name.lower(), default=None)
        return {"score": scores.path} | ({} if labels is None else {"score_labels": labels.path})
    predicted = _likeliest(fields, Holds.LABELS, (*USUAL[Role.PRED], *USUAL[Role.TRUTH]))
    return {} if predicted is None else {"pred": predicted.path}


def _of_ids(predictions: list[FieldSample], labels: list[FieldSample]) -> dict[str, Any]:
    """The two fields that do not repeat and share the most values, or else that are named like ids."""

    def distinct(fields: list[FieldSample]) -> list[tuple[FieldSample, set[str]]]:
        every = [(field, set(map(str, field.values))) for field in fields if field.holds is Holds.VALUE]
        return [(field, values) for field, values in every if len(values) == len(field.values)]

    ranked = [
        (
            len(our_values & their_values),
            sum(bool(_LIKE_AN_ID.search(each.name)) for each in (ours, theirs)),
            ours.path,
            theirs.path,
        )
        for (ours, our_values), (theirs, their_values) in product(distinct(predictions), distinct(labels))
    ]
    shared, named, our_path, their_path = max(ranked, default=(0, 0, "", ""))
    if not shared and named < 2:
        return {}
    return {"id": our_path if our_path == their_path else f"{our_path}={their_path}"}

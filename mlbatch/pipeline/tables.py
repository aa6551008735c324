"""Opens a run's inputs, once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mlbatch.infer.columns import USUAL
from mlbatch.infer.computing import parse_derive
from mlbatch.settings import Settings
from mlbatch.sources.opening import Opener, with_own_formats
from mlbatch.sources.table import Table
from mlbatch.storage.locations import retrying
from mlbatch.where.conditions import parse_where, pruned_files


def open_tables(sources: Sequence[Any], settings: Settings) -> list[Table]:
    """The predictions, then the labels if they have a table of their own."""
    settings = with_own_formats(sources, settings)
    conditions = parse_where(settings.where, two_tables=len(sources) > 1)
    if len(sources) == 1:
        settings = replace(settings, pred_columns=settings.pred_columns or settings.truth_columns)
    named = _names_in(
        *settings.truth, *settings.pred, *settings.score, *settings.id, *settings.by, settings.time, settings.weight
    )
    derived = [name for _, expression in parse_derive(settings.derive) for name in expression.columns]
    named += [name.partition(".")[0] for name in (*named, *derived)]
    opener = Opener(
        settings,
        usual_names=tuple(sorted({"id", *named, *(name for names in USUAL.values() for name in names)} - {"none"})),
        grouping_names=(
            *_names_in(*settings.by, settings.time),
            *derived,
            *(name for each in conditions for name in each.columns),
        ),
    )
    return [
        retrying(partial(replace(opener, prune=partial(pruned_files, conditions, table)).open, source, table == 1))
        for table, source in enumerate(sources)
    ]


def _names_in(*options: str | None) -> list[str]:
    parts = (part.strip() for option in options if option for part in option.replace("=", ",").split(","))
    return list(filter(None, parts))

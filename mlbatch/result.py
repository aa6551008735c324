"""What the Python API returns."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import Findings
from mlbatch.analysis.trend.history import History
from mlbatch.errors import counted, listed
from mlbatch.flat import flattened
from mlbatch.keywords import naming_keywords, reworded
from mlbatch.pickling import reduced
from mlbatch.report import Subject, findings_of, render
from mlbatch.report.parquet import parquet_blocks
from mlbatch.runs.saving import save_run
from mlbatch.runs.trend_folder import save_trend
from mlbatch.storage.locations import Location, reporting_faults


class _Shown:
    def render(self, format: str = "table") -> str:
        """The text that `--format` would print."""
        return "".join(self.text_blocks(format))

    def text_blocks(self, format: str) -> Iterator[str]:
        """The same a little at a time, since the figures of very many slices make a very long text."""
        assert isinstance(self, Subject)
        return render(self, format)

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the figures."""
        notes: list[str] = super().notes  # type: ignore[misc]
        assert isinstance(self, Subject)
        return [reworded(note, findings_of(self).run.provenance.get("inputs", ())) for note in notes]

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self)

    def __repr__(self) -> str:
        return self.render().rstrip()

    def _repr_html_(self) -> str:
        return self.render("notebook")


class Result(_Shown, Findings):
    """`metrics`, `intervals`, `per_label`, `slices`, `confusions`, `gates`, `passed`, `audit` and `to_dict()`."""

    def flat(self, prefix: str = "") -> dict[str, float]:
        """Every figure that is defined, under keys that MLflow and Hugging Face's Trainer accept."""
        return flattened(self.document(), prefix)

    def save(self, folder: str | os.PathLike[str]) -> None:
        with naming_keywords([folder]), reporting_faults():
            reports: dict[str, Iterable[bytes]] = {
                "per_label.parquet": parquet_blocks(self.label_figures.blocks()),
                "slices.parquet": parquet_blocks([self.slices]),
                "report.html": map(str.encode, self.text_blocks("html")),
                "result.json": map(str.encode, self.text_blocks("json")),
            }
            save_run(self.run, reports, Location.parse(os.fspath(folder)))


class Comparison(_Shown, Differences):
    """`metrics` (baseline, candidate, delta, interval and verdict for each), `labels`, `slices` and `gates`."""


class Trend(_Shown, History):
    """`periods`, `slices`, `changes`, `alerts`, `passed` and `to_dict()`."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        with naming_keywords([folder]), reporting_faults():
            page, document = (map(str.encode, self.text_blocks(format)) for format in ("html", "json"))
            save_trend(Location.parse(os.fspath(folder)), page=page, document=document)


@dataclass(frozen=True, repr=False)
class Tuning:
    thresholds: dict[str, float]
    before: dict[str, float | None]
    after: dict[str, float | None]
    untuned: list[str]  # Too rare, or never precise enough: these keep the default threshold.

    def to_dict(self) -> dict[str, float]:
        return dict(self.thresholds)

    def render(self) -> str:
        return json.dumps(self.thresholds, indent=2) + "\n"

    def save(self, file: str | os.PathLike[str]) -> None:
        with naming_keywords([file]), reporting_faults():
            location = Location.parse(os.fspath(file))
            location.parent.make_folder()
            location.write(self.render().encode())

    def __repr__(self) -> str:
        lines = []
        for name, value in self.after.items():
            before = "" if self.before[name] is None else f"{self.before[name]:.4f} before, "
            lines.append(f"{name}: {before}{value or 0:.4f} after")
        if self.untuned:
            lines.append(
                f"{counted(len(self.untuned), 'label')} kept the default, being too rare or too imprecise: "
                f"{listed(self.untuned, 5)}."
            )
        return "\n".join([*lines, "The gain is measured on the rows that were tuned on; expect less on new rows."])

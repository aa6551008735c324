"""The commands."""

import json
import os
import shlex
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

import mlbatch
from mlbatch.cli import console
from mlbatch.cli.options import StrictCommand, flag_of, gather, with_settings
from mlbatch.settings import NOT_FOR_TRENDS, NOT_FOR_TUNING, ONLY_FOR_TRENDS, OUTPUT_FORMATS, choice, parsed

_LOOK: dict[str, Any] = {
    "no_args_is_help": True,
    "rich_markup_mode": None,  # Rich's help takes longer to import than all the rest of --help.
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}
app = typer.Typer(
    help="Exact multi-label classification metrics for large prediction dumps.", add_completion=False, **_LOOK
)
libsvm = typer.Typer(help="Stand-ins for LIBSVM's trans_class.py and measure.py.", **_LOOK)
app.add_typer(libsvm, name="libsvm")

Shown = TypeVar("Shown", "mlbatch.Result", "mlbatch.Trend")
Predictions = Annotated[str | None, typer.Argument(help="A file, folder, quoted glob or URI.", show_default=False)]
Labels = Annotated[str | None, typer.Argument(help="The truth, if it has a table of its own.", show_default=False)]
Config = Annotated[
    str | None, typer.Option("--config", "-c", metavar="FILE", help="TOML with the flags' names as keys.")
]
Format = Annotated[str | None, typer.Option("--format", metavar="NAME", help=f"{', '.join(OUTPUT_FORMATS)}.")]
TableOrJson = Annotated[str, typer.Option("--format", metavar="table|json")]
Metrics = Annotated[list[str] | None, typer.Option("--metric", "-m", metavar="NAME", help="Other metrics. Repeatable.")]
PerLabel = Annotated[bool | None, typer.Option("--per-label/--no-per-label", help="The per-label table too.")]
Output = Annotated[str | None, flag_of("output")]
Gates = Annotated[list[str] | None, flag_of("gate")]
ZeroDivision = Annotated[str | None, flag_of("zero_division")]
BothEmpty = Annotated[str | None, flag_of("both_empty")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mlbatch {mlbatch.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def _inputs(
    predictions: str | None, labels: str | None, config: str | None, flags: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    options = gather({"predictions": predictions, "labels": labels, **flags}, config)
    if str(options.get("workers")).isdigit():
        os.environ.setdefault("POLARS_MAX_THREADS", str(max(1, min(int(options["workers"]), 256))))
    return [path for name in ("predictions", "labels") if (path := options.pop(name, None))], options


def _run_and_show(function: Callable[..., Shown], paths: list[Any], options: dict[str, Any]) -> Shown:
    format = console.output_format(options.pop("format", None))
    with console.progress_bar() as progress:
        outcome = function(*paths, progress=progress, **options)
    console.show(outcome, format)
    return outcome


@app.command(cls=StrictCommand)
@with_settings(without=ONLY_FOR_TRENDS)
def evaluate(
    predictions: Predictions = None, labels: Labels = None, format: Format = None, config: Config = None, **flags: Any
) -> None:
    """Evaluate predictions against their labels."""
    with console.session():
        inputs = _inputs(predictions, labels, config, flags | {"format": format})
        console.exit_on_failed_gates(_run_and_show(mlbatch.evaluate, *inputs))


@app.command(cls=StrictCommand)
@with_settings(without=NOT_FOR_TRENDS)
def trend(
    predictions: Predictions = None, labels: Labels = None, format: Format = None, config: Config = None, **flags: Any
) -> None:
    """Follow the metrics over time, and alert on a change that lasts."""
    with console.session():
        inputs = _inputs(predictions, labels, config, flags | {"format": format})
        console.exit_on_alerts(_run_and_show(mlbatch.trend, *inputs))


@app.command(cls=StrictCommand)
def demo(folder: Annotated[str, typer.Argument(help="Where the sample goes.")] = "mlbatch-demo") -> None:
    """Write a small sample, and evaluate it."""
    with console.session():
        from mlbatch.demo import write_sample

        write_sample(folder)
        console.write(f"$ mlbatch evaluate {shlex.quote(folder)} --by language\n\n")
        console.show(mlbatch.evaluate(folder, by="language"), "table")


@app.command(cls=StrictCommand)
@with_settings()
def inspect(
    predictions: Predictions = None,
    labels: Labels = None,
    format: TableOrJson = "table",
    config: Config = None,
    **flags: Any,
) -> None:
    """Show how the files would be read, their nested fields, and the command to run."""
    with console.session():
        paths, options = _inputs(predictions, labels, config, flags)
        from mlbatch.cli.inspecting import inspect_job, job_text
        from mlbatch.storage.locations import reporting_faults

        options.pop("format", None)
        with reporting_faults():
            description = inspect_job(paths, options)
        console.write(_as_json(description, format) or job_text(description))


@app.command(cls=StrictCommand)
def metrics(format: TableOrJson = "table") -> None:
    """List the metrics."""
    with console.session():
        from mlbatch.cli.describe import catalog_text, describe_catalog

        console.write(_as_json(describe_catalog(), format) or catalog_text())


def _as_json(content: object, format: str) -> str | None:
    return (
        json.dumps(content, indent=2) + "\n" if parsed("format", choice(("table", "json")), format) == "json" else None
    )


@app.command(cls=StrictCommand)
def report(
    run: str,
    format: Format = None,
    metric: Metrics = None,
    per_label: PerLabel = None,
    gate: Gates = None,
    baseline: Annotated[str | None, flag_of("baseline")] = None,
    zero_division: ZeroDivision = None,
    both_empty: BothEmpty = None,
    output: Output = None,
) -> None:
    """Show or gate a saved run, in any format and with any metric that it allows."""
    with console.session():
        format = console.output_format(format)
        result = mlbatch.load(
            run,
            metric or (),
            per_label,
            gate=gate or (),
            baseline=baseline,
            output=output,
            zero_division=zero_division,
            both_empty=both_empty,
        )
        console.show(result, format)
        if gate:  # The gates that a run was saved with have had their say.
            console.exit_on_failed_gates(result)


@app.command(cls=StrictCommand)
def merge(
    runs: list[str],
    format: Format = None,
    metric: Metrics = None,
    per_label: PerLabel = None,
    zero_division: ZeroDivision = None,
    both_empty: BothEmpty = None,
    output: Output = None,
) -> None:
    """Roll saved runs into one, reading no rows."""
    with console.session():
        format = console.output_format(format)
        result = mlbatch.merge(
            runs,
            metric=metric or (),
            per_label=per_label,
            output=output,
            zero_division=zero_division,
            both_empty=both_empty,
        )
        console.show(result, format)


@app.command(cls=StrictCommand)
def compare(
    baseline: str,
    candidate: str,
    format: Format = None,
    metric: Metrics = None,
    gate: Gates = None,
    unpaired: Annotated[bool, typer.Option("--unpaired", help="Allow runs on other rows.")] = False,
    zero_division: ZeroDivision = None,
    both_empty: BothEmpty = None,
) -> None:
    """Show or gate how one saved run differs from another on the same rows."""
    with console.session():
        format = console.output_format(format)
        comparison = mlbatch.compare(
            baseline,
            candidate,
            metric or (),
            gate=gate or (),
            unpaired=unpaired,
            zero_division=zero_division,
            both_empty=both_empty,
        )
        console.show(comparison, format)
        console.exit_on_failed_gates(comparison)


@app.command(cls=StrictCommand)
@with_settings(without=NOT_FOR_TUNING)
def tune(
    predictions: Predictions = None,
    labels: Labels = None,
    beta: Annotated[float, typer.Option(help="Maximise this F-beta.")] = 1.0,
    min_precision: Annotated[float | None, typer.Option(help="Maximise recall at this precision instead.")] = None,
    min_support: Annotated[int, typer.Option(help="A label true in fewer rows keeps --threshold.")] = 5,
    file: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the thresholds here too.")
    ] = None,
    format: Annotated[str, typer.Option("--format", metavar="json", hidden=True)] = "json",
    config: Config = None,
    **flags: Any,
) -> None:
    """Find each label's best threshold, as the file that --thresholds reads."""
    with console.session():
        parsed("format", choice(("json",)), format)
        paths, options = _inputs(predictions, labels, config, flags)
        options = {name: value for name, value in options.items() if name not in (*NOT_FOR_TUNING, "format")}
        with console.progress_bar() as progress:
            tuning = mlbatch.tune(
                *paths, beta=beta, min_precision=min_precision, min_support=min_support, progress=progress, **options
            )
        if file:
            tuning.save(file)
        console.write(tuning.render())
        console.say(repr(tuning))


@libsvm.command(cls=StrictCommand)
def encode(
    train: str,
    test: Annotated[str | None, typer.Argument()] = None,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FOLDER", help="Where the files go.")] = ".",
) -> None:
    """Turn label sets into classes: write tmp_train, tmp_test and tmp_class."""
    with console.session():
        from mlbatch.libsvm.encode import encode

        console.write(f"Number of training classes (sets of labels) is {encode(train, test, output)}\n")


@libsvm.command(cls=StrictCommand)
def measure(test: str, result: str, classes: str, format: Format = None, metric: Metrics = None) -> None:
    """Score svm-predict's output against the test file's label sets."""
    with console.session():
        from mlbatch.libsvm.measure import four_lines, measure

        found = measure(test, result, classes, metric)
        for note in found.notes:
            console.say(f"Note: {note}")
        if format or metric:
            console.show(found, console.output_format(format))
        else:
            console.write(four_lines(found))

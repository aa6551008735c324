"""Standard output, standard error, signals and exit codes."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import typer

from mlbatch.errors import GATE_FAILED, MlbatchError, RunError, printable
from mlbatch.keywords import naming_flags
from mlbatch.settings import OUTPUT_FORMATS, choice, parsed

if TYPE_CHECKING:
    from mlbatch.result import Comparison, Result, Trend

_MOST_ALERTS = 10


class _Stopped(BaseException):
    """A signal, raised in the main thread so that scratch is removed and tasks are cancelled on the way out."""


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Note: {record.getMessage()}")


def say(message: str) -> None:
    if sys.stderr is not None:  # Else `print` would write among the results.
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


@contextmanager
def session() -> Iterator[None]:
    def stop(number: int, _: object) -> None:
        for each in previous:
            signal.signal(each, signal.SIG_IGN)  # A second signal must not cut the clean-up short.
        raise _Stopped(number)

    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
        previous[signal.SIGHUP] = signal.getsignal(signal.SIGHUP)
    log, notes = logging.getLogger("mlbatch"), _Notes()
    log.addHandler(notes)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It remarks on having no home folder.
    try:
        for number in previous:
            signal.signal(number, stop)
        if sys.stdout is None:
            raise RunError("Standard output is closed. To discard the result, redirect it to /dev/null.")
        with naming_flags():
            yield
        sys.stdout.flush()
    except MlbatchError as error:
        say(f"Error: {error}")
        raise typer.Exit(error.exit_code) from None
    except _Stopped as stopped:
        with suppress(OSError):  # After a hang-up the terminal is gone.
            say("Stopped.")
        raise typer.Exit(128 + stopped.args[0]) from None
    except OSError as error:  # Standard output is closed or full.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            say(f"Error: {error}")
        raise typer.Exit(1) from None
    finally:
        log.removeHandler(notes)
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """On a terminal only, so that logs stay quiet."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with ExitStack() as stack:
        bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
        task = bar.add_task("Planning", total=None)

        def advance(stage: str, done: int, total: int) -> None:
            (bar.update if done else bar.reset)(task, description=stage, completed=done, total=total)

        yield advance


def output_format(name: Any) -> str:
    return str(parsed("format", choice(OUTPUT_FORMATS), name or "table"))


def write(text: str) -> None:
    sys.stdout.flush()
    unwritten = memoryview(text.encode(errors="backslashreplace"))
    while unwritten:  # Unbuffered, a write to a full disk takes what fits and raises nothing.
        unwritten = unwritten[sys.stdout.buffer.write(unwritten) or 0 :]


def show(subject: "Result | Comparison | Trend", format: str) -> None:
    if format == "table" and sys.stdout.isatty():
        from mlbatch.report.terminal import blocks

        show_blocks(*blocks(subject))
    else:
        for block in subject.text_blocks(format):
            write(block)


def show_blocks(*blocks: Any) -> None:
    from rich.console import Console

    Console(color_system=None if os.environ.get("NO_COLOR") else "auto", markup=False, highlight=False).print(
        *blocks, sep="\n"
    )


def exit_on_failed_gates(result: "Result | Comparison") -> None:
    if not result.passed:
        sys.stdout.flush()
        say(
            "\n".join(
                f"Gate failed: {gate['gate']} (the value is {gate['value']})"
                for gate in result.gates
                if not gate["passed"]
            )
        )
        raise typer.Exit(GATE_FAILED)


def exit_on_alerts(trend: "Trend") -> None:
    if not trend.passed:
        from mlbatch.report.trend_sections import describe

        sys.stdout.flush()
        alarming = [f"Alert: {describe(change)}." for change in trend.found if change.is_alarming]
        more = [f"And {len(alarming) - _MOST_ALERTS:,} more."] if len(alarming) > _MOST_ALERTS else []
        say("\n".join([*alarming[:_MOST_ALERTS], *more]))
        raise typer.Exit(GATE_FAILED)

"""The command line: the only code that prints. It imports nothing heavy until a command runs."""

import gc
import sys


def main() -> None:
    # Start-up makes a million objects that all stay alive; collecting among them takes a fifth of its time.
    gc.set_threshold(200_000, 50, 100)
    # Numba imports these wherever they are installed, for features that no kernel uses: a quarter of a second.
    sys.modules.update(dict.fromkeys({"scipy", "cffi"} - sys.modules.keys()))  # type: ignore[arg-type]
    from mlbatch.cli.commands import app

    try:
        app(prog_name="mlbatch")
    finally:
        gc.freeze()

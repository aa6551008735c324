"""The command line: the only code that prints. It imports nothing heavy until a command runs."""

import gc


def main() -> None:
    # Start-up makes many objects that all stay alive; collecting among them takes a fifth of its time.
    gc.set_threshold(1_000_000, 50, 100)
    from mlbatch.cli.commands import app

    try:
        app(prog_name="mlbatch")
    finally:
        gc.freeze()

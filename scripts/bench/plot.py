"""Draws docs/benchmarks.svg from the benchmark's results.

usage: python -m scripts.bench.plot RESULTS.jsonl
"""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

SHOWN = ("sets: ids", "sets: names", "join: shuffled", "scores: macro AP and AUC", "scores: top 40 of 500,000")

if __name__ == "__main__":
    records = {record["name"]: record for record in map(json.loads, Path(sys.argv[1]).read_text().splitlines())}
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mlbatch", "font.size": 10})
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for place, name in enumerate(SHOWN):
        peer, (seconds, _) = min(records[name]["peers"].items(), key=lambda item: item[1][0])
        bars = (("mlbatch", records[name]["seconds"], -0.2, "#2563eb"), (peer, seconds, 0.2, "#9ca3af"))
        for label, length, shift, colour in bars:
            axes.bar_label(
                axes.barh(place + shift, length, 0.38, color=colour), [f"{label}, {length:.1f} s"], padding=4
            )
    axes.set_yticks(range(len(SHOWN)), [f"{name}\n{records[name]['rows'] // 10**6}M rows" for name in SHOWN])
    axes.set(xlabel="seconds for the whole process, beside the fastest peer", ylim=(len(SHOWN) - 0.5, -0.5))
    axes.margins(x=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig("docs/benchmarks.svg", metadata={"Date": None, "Creator": None})

"""What `metrics` prints."""

from typing import Any

from mlbatch.metrics.catalog import CATALOG


def describe_catalog() -> list[dict[str, Any]]:
    return [
        {
            "name": metric.name,
            "formula": metric.definition,
            "better": metric.better.value,
            "other_names": list(metric.aliases),
            "scikit_learn": metric.scikit_learn or None,
        }
        for metric in CATALOG.values()
    ]


def catalog_text() -> str:
    lines = []
    for entry in describe_catalog():
        names = f" (also {', '.join(entry['other_names'])})" if entry["other_names"] else ""
        lines += [f"{entry['name']}{names}: {entry['better']} is better", f"    {entry['formula']}"]
        if entry["scikit_learn"]:
            lines.append(f"    scikit-learn: {entry['scikit_learn']}")
    return "\n".join(
        [*lines, "", "Any beta works in place of f1, as in f2_macro or f0.5_samples.", "Groups: chou, all.", ""]
    )

"""Whether the audit of the ids stops the run, and what to do about it, likeliest first."""

from collections.abc import Sequence

from mlbatch.align.audit import Audit, Policies
from mlbatch.decode.audit_keys import AuditKey, conflicting_key, differing_key
from mlbatch.decode.reading import Role
from mlbatch.decode.side import Side
from mlbatch.errors import DataError, counted, listed
from mlbatch.settings import Duplicates, Policy


def enforce(audit: Audit, policies: Policies, sides: Sequence[Side], unused_columns: Sequence[list[str]]) -> None:
    """Raises one error for all that the policies do not allow."""
    counts, lines = audit.counts, []

    def stop(kind: str, noun: str, problem: str, advice: str) -> None:
        if counts[kind]:
            subject = f"{counted(counts[kind], noun)} {problem}".strip()
            lines.append(f"{subject}, such as {'; '.join(audit.examples[kind])}. {advice}")

    if counts[AuditKey.MISSING_PRED] and counts[AuditKey.MISSING_TRUTH] and not counts[AuditKey.PAIRED_IDS]:
        ours, theirs = (listed(audit.examples[kind], 3) for kind in (AuditKey.MISSING_TRUTH, AuditKey.MISSING_PRED))
        raise DataError(
            f"The tables have no id in common: the predictions have {ours}, and the labels {theirs}. "
            "Check --id, and that both spell their ids the same way."
        )
    if policies.missing_pred is Policy.ERROR:
        advice = (
            "If the model predicted nothing there, give --missing-pred empty; to leave them out, --missing-pred skip."
        )
        stop(AuditKey.MISSING_PRED, "id", "with no prediction", advice)
    if policies.missing_truth is Policy.ERROR:
        advice = "If nobody labelled them, give --missing-truth skip; if no label applies, --missing-truth empty."
        stop(AuditKey.MISSING_TRUTH, "id", "with no labels", advice)
    if policies.duplicates is Duplicates.ERROR:
        stop(AuditKey.DUPLICATE_IDS, "repeated id", "", " ".join(_advice_on_repeats(audit, sides, unused_columns)))
    if policies.nulls is not Policy.SKIP:
        keep = "To count each row as a sample, give --id none. " if sides[0].ids_are_scoped else ""
        stop(AuditKey.NULL_IDS, "row", "with a null id", f"{keep}To leave such rows out, give --nulls skip.")
    stop(
        AuditKey.UNWEIGHTED_IDS,
        "id",
        "missing from the table with the weights",
        "Leave them out with --missing-* skip.",
    )
    stop(
        AuditKey.CONFLICTING_IDS,
        "id",
        "whose rows differ in a column of --by, --weight or --ci-unit",
        "If that column tells samples apart, add it to --id. Else give each id one value.",
    )
    for role in Role:
        stop(
            conflicting_key(role),
            "id",
            f"whose rows differ in the column for {str(role)!r}, which is not read as long",
            f"If it too has one label on each row, give {role.layout_flag} long. Else give each id one value.",
        )
    if lines:
        raise DataError("\n".join(lines))


def _advice_on_repeats(audit: Audit, sides: Sequence[Side], unused_columns: Sequence[list[str]]) -> list[str]:
    differing = [(side, each) for side in sides for each in side.readings if audit.counts[differing_key(each.role)]]
    is_default = sides[0].ids_are_scoped
    no_id = ["If each row is a sample of its own, give --id none."] if is_default else []
    if not differing:
        return ["Their rows agree. If they are copies, give --duplicates first.", *no_id]
    flags = " ".join(f"{each.role.layout_flag} long" for _, each in differing if each.scalar)
    as_long = [f"If an id's labels stand on several rows, give {flags}."] if flags else []
    as_groups = []
    if others := list(dict.fromkeys(name for side, _ in differing for name in unused_columns[side.table])):
        keep_apart = "--by, or keep one with --where" if is_default else "--where, or add the column to --id"
        verb = "give" if is_default else "keep one with"
        as_groups = [f"If a column such as {listed(others, 5)} tells models or runs apart, {verb} {keep_apart}."]
    truth_differs = any(each.role is Role.TRUTH for _, each in differing)
    ways = [*as_long, *as_groups] if truth_differs else [*as_groups, *as_long]
    # Keeping the first row would drop labels, or whole models, if one of the other causes holds.
    last_resort = [] if ways else ["If the first row of each id is the right one, give --duplicates first."]
    return ["Their rows differ.", *ways, *no_id, *last_resort]

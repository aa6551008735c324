"""Whether the audit of the ids stops the run, and what to do about it, likeliest first."""

from collections.abc import Sequence

from mlbatch.align.audit import Audit, Policies
from mlbatch.decode.audit_keys import AuditKey, conflicting_key, differing_key
from mlbatch.decode.reading import Role
from mlbatch.decode.side import Side
from mlbatch.errors import DataError, counted, listed
from mlbatch.settings import Duplicates, Policy

_KEEP_ONE = (
    "If the first row of each id is the right one, give --duplicates first; "
    "if later rows correct it, --duplicates last."
)


def enforce(audit: Audit, policies: Policies, sides: Sequence[Side], unused_columns: Sequence[list[str]]) -> None:
    """Raises one error for all that the policies do not allow."""
    _refuse_disjoint_ids(audit)
    counts, lines = audit.counts, []

    def stop(kind: str, noun: str, problem: str, advice: str) -> None:
        if counts[kind]:
            subject = f"{counted(counts[kind], noun)} {problem}".strip()
            lines.append(f"{subject}, such as {'; '.join(audit.examples[kind])}. {advice}")

    if policies.missing_pred is Policy.ERROR:
        advice = (
            "If the model predicted nothing there, give --missing-pred empty; to leave them out, --missing-pred skip."
        )
        stop(AuditKey.MISSING_PRED, noun="id", problem="with no prediction", advice=advice)
    if policies.missing_truth is Policy.ERROR:
        advice = "If nobody labelled them, give --missing-truth skip; if no label applies, --missing-truth empty."
        stop(AuditKey.MISSING_TRUTH, noun="id", problem="with no labels", advice=advice)
    if policies.duplicates is Duplicates.ERROR:
        stop(
            AuditKey.DUPLICATE_IDS,
            noun="repeated id",
            problem="",
            advice=" ".join(_advice_on_repeats(audit, sides, unused_columns)),
        )
    if policies.nulls is not Policy.SKIP:
        keep = "To count each row as a sample, give --id none. " if sides[0].ids_are_scoped else ""
        stop(
            AuditKey.NULL_IDS,
            noun="row",
            problem="with a null id",
            advice=f"{keep}To leave such rows out, give --nulls skip.",
        )
    stop(
        AuditKey.UNWEIGHTED_IDS,
        noun="id",
        problem="missing from the table with the weights",
        advice="Leave them out with --missing-* skip.",
    )
    stop(
        AuditKey.CONFLICTING_IDS,
        noun="id",
        problem="whose rows differ in a column of --by, --time, --weight or --ci-unit",
        advice="If that column tells samples apart, add it to --id. Else give each id one value.",
    )
    for role in Role:
        stop(
            conflicting_key(role),
            noun="id",
            problem=f"whose rows differ in the column for {str(role)!r}, which is not read as long",
            advice=f"If it too has one label on each row, give {role.layout_flag} long. Else give each id one value.",
        )
    if lines:
        raise DataError("\n".join(lines))


def _refuse_disjoint_ids(audit: Audit) -> None:
    """No policy excuses this: it is a wrong --id, and not a few missing rows."""
    counts = audit.counts
    if counts[AuditKey.MISSING_PRED] and counts[AuditKey.MISSING_TRUTH] and not counts[AuditKey.PAIRED_IDS]:
        predicted = listed(audit.examples[AuditKey.MISSING_TRUTH], 3)
        labelled = listed(audit.examples[AuditKey.MISSING_PRED], 3)
        raise DataError(
            f"The tables have no id in common: the predictions have {predicted}, and the labels {labelled}. "
            "Check --id, and that both spell their ids the same way."
        )


def _advice_on_repeats(audit: Audit, sides: Sequence[Side], unused_columns: Sequence[list[str]]) -> list[str]:
    differing = [(side, each) for side in sides for each in side.readings if audit.counts[differing_key(each.role)]]
    id_was_guessed = sides[0].ids_are_scoped
    no_id = ["If each row is a sample of its own, give --id none."] if id_was_guessed else []
    if not differing:
        return ["Their rows agree. If they are copies, give --duplicates first.", *no_id]
    ways = []
    if others := list(dict.fromkeys(name for side, _ in differing for name in unused_columns[side.table])):
        if id_was_guessed:
            keep_apart = "give --by, or keep one with --where"
        else:
            keep_apart = "keep one with --where, or add the column to --id"
        ways.append(f"If a column such as {listed(others, 5)} tells models or runs apart, {keep_apart}.")
    if flags := " ".join(f"{each.role.layout_flag} long" for _, each in differing if each.scalar):
        ways.append(f"If an id's labels stand on several rows, give {flags}.")
    if any(each.role is Role.TRUTH for _, each in differing):
        ways.reverse()  # Several models would share one truth, so a long table is the likelier cause.
    # Keeping the first row would drop labels, or whole models, if one of the other causes holds.
    last_resort = [] if ways else [_KEEP_ONE]
    return ["Their rows differ.", *ways, *no_id, *last_resort]

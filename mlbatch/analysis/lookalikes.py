"""Names that differ only in ways that a reader would not notice."""

import polars as pl

_NAMED = 20


def folded(labels: pl.Series) -> pl.Series:
    """Without case, surrounding space, a hashtag's sign, and characters that take no room."""
    is_ascii = (labels.str.len_bytes() == labels.str.len_chars()).all()
    plain = labels if is_ascii else labels.str.normalize("NFKC").str.replace_all(r"[\u200b\u2060\ufeff\u00ad]", "")
    return plain.str.strip_chars().str.strip_prefix("#").str.to_lowercase()


def lookalikes(labels: pl.Series | None, among: pl.Series | None = None) -> list[list[str]]:
    """Groups of labels that fold to one. With `among`, only the groups that hold one of those."""
    if labels is None or labels.dtype != pl.String:
        return []
    keyed = pl.DataFrame({"label": labels, "key": folded(labels)})
    if keyed["key"].equals(keyed["label"]):
        return []
    alike = keyed.filter(pl.col("key").is_duplicated())
    if among is not None:
        alike = alike.filter(pl.col("label").is_in(among.implode()).any().over("key"))
    return alike.group_by("key").agg(pl.col("label").sort()).sort("key")["label"].head(_NAMED).to_list()

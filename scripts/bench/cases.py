"""The matrix."""

from dataclasses import dataclass, replace

from scripts.bench.data import Data

K, M = 1000, 1_000_000


@dataclass(frozen=True)
class Case:
    name: str
    data: Data
    arguments: str = ""
    peers: tuple[str, ...] = ()
    through: str = "cli"  # Or api, cached, "new day", or "cluster N".
    command: str = "evaluate"


IDS, NAMES = Data("ids", 96 * M), Data("names", 96 * M)
SLICED = Data("ids", 50 * M, slices=40)
JOIN = Data("names", 24 * M, pairing="shuffled")
DENSE = Data("dense", 4 * M, labels=64, file_rows=250 * K)
TOP = Data("top", 3 * M, labels=500 * K, file_rows=250 * K)
LIMIT, CURVES = "--memory-limit 1GB", "-m average_precision_macro,roc_auc_macro"
AT_FIVE, WIDE = "-m precision@5,recall@5,ndcg@5", "--truth true_* --pred p_*"
MANY_SLICES = Data("ids", 12 * M, slices=100 * K)
SMALL = Data("ids", 24 * M)
DAYS = Data("names", 20 * M, file_rows=500 * K, pairing="days", slices=50)
SAMPLED_DAYS = Data("names", 80 * M, file_rows=2 * M, pairing="sampled days")
TIMED = Data("ids", 40 * M, timed=True)
FEWER_NAMES = replace(NAMES, rows=48 * M)
BY_DAY = "--id day --id id --missing-truth skip"

CASES = [
    Case("sets: ids", IDS, peers=("polars", "duckdb", "spark", "scikit-learn")),
    Case("sets: names", NAMES, peers=("polars", "duckdb")),
    Case("sets: ids, Python API", IDS, through="api"),
    Case("sets: ids, a tenth", replace(IDS, rows=10 * M)),
    Case("sets: ids, half", replace(IDS, rows=50 * M)),
    Case("sets: ids, a billion", replace(IDS, rows=1000 * M)),
    Case("sets: 1,000 rows", Data("ids", K, labels=10), peers=("scikit-learn",)),
    Case("labels: 10", replace(SMALL, labels=10), peers=("polars",)),
    Case("labels: 100,000", replace(SMALL, labels=100 * K)),
    Case("labels: a million", replace(SMALL, labels=M), peers=("polars",)),
    Case("labels: a million names", Data("names", 12 * M, labels=M), peers=("polars",)),
    Case("labels: 500 a row", Data("ids", 240 * K, labels=100 * K, per_row=600, file_rows=20 * K), peers=("polars",)),
    Case("options: --ci", replace(IDS, rows=50 * M), "--ci"),
    Case("options: weights", replace(SMALL, weighted=True), "--weight w"),
    Case("options: all cached", replace(IDS, rows=50 * M), through="cached"),
    *(
        Case(f"ids: {kind}{name}", Data("ids", 48 * M, ids=kind), arguments)
        for kind in ("rising", "shuffled", "uuid")
        for name, arguments in (("", ""), (", --id none", "--id none"))
    ),
    Case("slices: 40", SLICED, "--by slice"),
    Case("slices: 10,000", Data("ids", 12 * M, slices=10 * K), "--by slice"),
    Case("slices: 100,000", MANY_SLICES, "--by slice"),
    Case(
        "slices: 100,000, micro F1",
        replace(MANY_SLICES, rows=48 * M),
        "--by slice -m f1_micro",
        ("polars-micro-by-slice",),
    ),
    Case("slices: 100,000, macro F1", MANY_SLICES, "--by slice -m f1_macro", ("polars-macro-by-slice",)),
    Case("slices: 5,000, --ci", Data("ids", 4 * M, slices=5 * K), f"--by slice --ci {LIMIT}"),
    Case(
        "slices: 1,000, macro AP of 200 labels, --ci",
        Data("dense", 500 * K, labels=200, file_rows=100 * K, slices=K),
        f"--by slice --ci -m average_precision_macro {LIMIT}",
    ),
    Case("options: --where", SLICED, "--where slice<>'s7'"),
    Case("files: one huge row group", Data("ids", 16 * M, file_rows=16 * M, row_group=16 * M)),
    Case("files: row groups of 500", Data("names", 6 * M, row_group=500)),
    Case("files: zstd", replace(NAMES, rows=24 * M, compression="zstd")),
    Case("files: no dictionary", replace(NAMES, rows=12 * M, dictionary=False)),
    Case("files: 2,000 small", Data("names", 2 * M, file_rows=K)),
    Case("files: 20,000 small", Data("names", 20 * M, file_rows=K)),
    Case("layouts: multi-hot", Data("multihot", 4 * M, labels=64, file_rows=250 * K), peers=("torchmetrics",)),
    Case("layouts: 5,000 wide columns", Data("wide", 120 * K, labels=2500, file_rows=20 * K), WIDE),
    Case("layouts: wide scores", replace(DENSE, layout="wide scores"), f"--truth true_* --score p_* {AT_FIVE}"),
    Case("layouts: structs", replace(DENSE, layout="struct"), AT_FIVE),
    Case("layouts: maps", Data("map", 3 * M, file_rows=250 * K), AT_FIVE),
    Case("layouts: lists of pairs", Data("pairs", 3 * M, file_rows=250 * K), AT_FIVE),
    Case("layouts: ranked lists", Data("ranked", 3 * M, file_rows=250 * K), f"--ranked {AT_FIVE}"),
    Case("layouts: Spark vectors", replace(SMALL, layout="spark")),
    Case("layouts: JSON cells", Data("json cells", 6 * M)),
    Case("formats: CSV", Data("cells", 8 * M, format="csv")),
    Case("formats: TSV", Data("cells", 8 * M, format="tsv")),
    Case("formats: one large CSV", Data("cells", 8 * M, file_rows=8 * M, format="csv")),
    Case("formats: gzipped CSV", Data("cells", 4 * M, format="csv.gz")),
    Case(
        "formats: wide CSV",
        Data("wide scores", M, labels=64, file_rows=250 * K, format="csv"),
        "--truth true_* --score p_* -m chou",
    ),
    Case("formats: JSON Lines", Data("names", 4 * M, format="jsonl")),
    Case("formats: zipped CSV", Data("cells", 4 * M, format="csv.zip")),
    Case("formats: CSV in Zstandard", Data("cells", 8 * M, format="csv.zst")),
    Case("formats: CSV in bzip2", Data("cells", 2 * M, file_rows=500 * K, format="csv.bz2")),
    Case("formats: ragged TSV", Data("names", 4 * M, format="ragged.tsv", pairing="ordered"), "--ragged"),
    Case("formats: one JSON array", Data("names", 4 * M, format="json")),
    Case("formats: JSON Lines of lists", Data("names", 4 * M, format="lists.jsonl", pairing="position")),
    Case("formats: xlsx", Data("cells", 800 * K, file_rows=400 * K, format="xlsx")),
    Case("formats: sparse npz", Data("ids", 12 * M, file_rows=6 * M, format="sparse.npz", pairing="position")),
    Case("formats: named arrays in npz", Data("multihot", 4 * M, labels=64, format="npz")),
    Case(
        "formats: text matrix",
        Data("multihot", 400 * K, labels=64, file_rows=200 * K, format="matrix", pairing="position"),
    ),
    Case("formats: ARFF", Data("wide", 2 * M, labels=32, file_rows=500 * K, format="arff"), WIDE),
    Case("formats: sparse ARFF", Data("wide", 4 * M, labels=32, file_rows=500 * K, format="sparse.arff"), WIDE),
    Case("formats: fastText", Data("names", 4 * M, file_rows=4 * M, format="fasttext", pairing="position")),
    Case("formats: Delta", replace(SMALL, delta=True), "--input-format delta"),
    Case("formats: Arrow IPC", replace(SMALL, format="arrow")),
    Case("formats: LIBSVM", Data("ids", 4 * M, file_rows=4 * M, format="svm", pairing="position")),
    Case("formats: TREC", Data("top", 200 * K, file_rows=200 * K, format="trec", pairing="position")),
    Case("formats: npy", Data("multihot", 4 * M, labels=64, format="npy", pairing="position")),
    Case("join: shuffled", JOIN, LIMIT, ("polars", "duckdb")),
    Case("join: ten times the rows", replace(JOIN, rows=240 * M), LIMIT),
    Case("join: same order", replace(JOIN, pairing="ordered"), LIMIT),
    Case("join: UUID text", replace(JOIN, pairing="uuid"), LIMIT),
    Case(
        "join: long tables",
        replace(JOIN, rows=6 * M, file_rows=250 * K, pairing="long"),
        f"{LIMIT} --missing-pred empty",
    ),
    Case("join: one id on a quarter of the rows", replace(JOIN, pairing="hot"), f"{LIMIT} --duplicates first"),
    Case("scores: macro AP and AUC", DENSE, f"{CURVES} {LIMIT}", ("rapidstats", "scikit-learn-curves")),
    Case("scores: the same, ten times the rows", replace(DENSE, rows=40 * M), f"{CURVES} {LIMIT}"),
    Case("scores: the same, --ci", DENSE, f"{CURVES} {LIMIT} --ci"),
    Case("scores: the same, sorted and tied", replace(DENSE, layout="tied"), f"{CURVES} {LIMIT}"),
    Case("scores: micro AP and AUC", DENSE, f"-m average_precision_micro,roc_auc_micro {LIMIT}"),
    Case("scores: LRAP, ranking loss, coverage", DENSE, "-m lrap,ranking_loss,coverage_error"),
    Case("scores: Brier score and log loss", DENSE, "-m brier,log_loss", ("numpy-losses",)),
    Case("scores: calibration error", DENSE, "-m ece", ("numpy-calibration",)),
    Case("scores: thresholded", DENSE, "-m chou"),
    Case("scores: top 40 of 500,000", TOP, f"--score-labels top {AT_FIVE}", ("napkinxc",)),
    Case("means: the plain run", FEWER_NAMES),
    Case("means: nested paths", replace(FEWER_NAMES, layout="nested"), "--truth row.y_true --pred row.y_pred"),
    Case("means: --relabel", FEWER_NAMES, "--relabel upper(label)"),
    Case("means: --label-map", FEWER_NAMES, "--label-map scripts/bench/label-map.csv"),
    Case("means: --derive", FEWER_NAMES, "--derive many=array_length(y_true)>3 --by many"),
    Case("means: --outside-vocabulary", SMALL, "--num-labels 1000 --outside-vocabulary wrong"),
    Case("means: JSON cells, --unparsable", Data("json cells", 6 * M), "--unparsable empty"),
    Case("means: a field of JSON in text", Data("answers", 2 * M), "--pred answer.labels --unparsable empty"),
    Case("nightly: one new day of 40", DAYS, BY_DAY, through="new day"),
    Case(
        "nightly: the same, a trend of 50 slices",
        DAYS,
        f"{BY_DAY} --time day --by slice -m f1_micro --window 7",
        through="new day",
        command="trend",
    ),
    Case("nightly: 5% labelled", SAMPLED_DAYS, BY_DAY, ("polars-by-day",)),
    Case("nightly: 5% labelled, by id alone", SAMPLED_DAYS, "--missing-truth skip"),
    Case("nightly: two tables, --by day", DAYS, f"{BY_DAY} --by day"),
    Case("nightly: two tables, trend", DAYS, f"{BY_DAY} --time day", command="trend"),
    Case("nightly: one table, --by day", TIMED, "--by day"),
    Case("nightly: one table, trend of dates", TIMED, "--time day", command="trend"),
    Case("nightly: one table, trend of timestamps", TIMED, "--time time", command="trend"),
    Case("cluster: one worker", IDS, through="cluster 1"),
    Case("cluster: two workers", IDS, through="cluster 2"),
]

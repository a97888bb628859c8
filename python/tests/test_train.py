"""gradsum-train as people use it from day to day, held against NumPy."""

import gzip
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from train_data import CLICKS, GIVEN, Exported, clicks, interactions, write

ROOT = Path(__file__).resolve().parents[2]
LISTED = ("--label", "clicked", "--list", "tags")


@pytest.fixture
def train(execute, program, tmp_path, monkeypatch):
    """Runs it in the test's folder, and gives its JSON, or with `fails` its errors."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, fails=False, **options):
        text = execute(program("gradsum-train"), "--json", *flags, fails=fails, **options)
        return text if fails else json.loads(text)

    return run


@pytest.fixture
def predict(train):
    def run(*flags, **options):
        train(*flags, "--predictions", "out", **options)
        return np.loadtxt("out", ndmin=1)

    return run


def assert_agree(predictions, folder, header, rows):
    model = Exported(Path(folder))
    worked_out = [model.predict(dict(zip(header.split(","), row, strict=True))) for row in rows]
    np.testing.assert_allclose(worked_out, predictions, atol=2e-5)


def test_the_week_of_the_manual_runs(program, tmp_path):
    for seed, day in enumerate(("mon", "tue", "wed", "thu", "fri", "sat", "sun")):
        part = write(tmp_path / "logs" / day / "a.csv", CLICKS, clicks(300, seed))
        part.with_name("b.csv.gz").write_bytes(gzip.compress(part.read_bytes()))
    write(tmp_path / "offers.csv", "price,tags,item,user", [(2.5, "t1|t2", 7, 9)])
    week = re.search(r"```sh\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)[1]
    assert len(week.splitlines()) == 10
    script = re.sub(r"mpirun -np 2 ", "", week)
    program("gradsum-train")
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True, timeout=120)
    assert_agree(
        np.loadtxt(tmp_path / "scores.txt"),
        tmp_path / "vectors",
        "price,tags,item,user",
        [(2.5, "t1|t2", 7, 9)],
    )
    assert (tmp_path / "neighbours" / "item.vectors.npy").exists()


@pytest.mark.parametrize(
    "flags",
    [(), ("--model", "deepfm"), ("--min-count", 20, "--storage", "bf16"), ("--evict-after", 3)],
)
def test_an_export_gives_the_predictions(predict, flags):
    rows = clicks(200, 2, users=range(300))
    files = ("--train", write(Path("a.csv"), CLICKS, clicks(2000, 1)), *LISTED, *GIVEN)
    test = ("--test", write(Path("b.csv"), CLICKS, rows), "--epochs", 3, "--export", "e")
    assert_agree(predict(*files, *test, *flags), "e", CLICKS, rows)


def test_an_export_of_libsvm_rows_gives_the_predictions(predict):
    cells = [f"1:{i / 7} {2 + i % 9}:0.3 {20 + i % 11}:1e3 0:40:{1 + i % 2}" for i in range(300)]
    Path("a").write_text("".join(f"{i % 7 / 3} {cell}\n" for i, cell in enumerate(cells)))
    predictions = predict("--train", "a", "--test", "a", *GIVEN, "--model=deepfm", "--export=e")
    assert_agree(predictions, "e", "features", [[cell] for cell in cells])


@pytest.mark.parametrize("saving", [(), ("--checkpoint", "model")])
def test_an_export_of_a_large_file_is_its_best_epoch_on_any_ranks(train, saving):
    noise = np.random.default_rng(0).integers((3000, 3000, 5), size=(121_000, 3)).tolist()
    files = ("--train", write(Path("a.csv"), "user,item,rating", noise), *GIVEN, *saving)
    test = ("--test", write(Path("b.csv"), "user,item,rating", noise[:50]), "--predictions=out")
    report = train(*files, *test, "--export=e", "--servers=1", "--window=2", ranks=3)
    assert report["best_epoch"] < len(report["epochs"])
    assert_agree(np.loadtxt("out"), "e", "user,item,rating", noise[:50])


def test_an_export_keeps_text_as_text_and_other_files_as_they_are(train):
    ids = {"007", 'a "b", c', "two\nlines", "=1+1", "çé" * 100, "NA", "True", "7", "7.0", ""}
    rows = [(text, text, i % 2) for i, text in enumerate(sorted(ids) * 9)]
    flags = ("--train", write(Path("a.csv"), "../Who,.. who,y", rows), *GIVEN, "--export=e")
    train(*flags)
    assert Exported(Path("e")).ids("../who") == ids
    Path("e/index.faiss").touch()
    train(*flags, "--ignore", "../who")
    parts = {"___who.ids.csv", "___who.vectors.npy", "___who.weights.npy"}
    assert {path.name for path in Path("e").iterdir()} == {"index.faiss", "model.json", *parts}
    Path("e/model.json").write_text("{}")
    assert "could overwrite" in train(*flags, fails=True)


def test_going_on_from_a_model_keeps_its_rows_names_and_optimizer_state(train, predict):
    # With one step an epoch, a second job on the same rows is exactly a second epoch.
    day = ("--train", write(Path("a.csv"), CLICKS, clicks(500, 1)), "--validation=0")
    first = (*day, *LISTED, *GIVEN, "--batch=500", "--test=a.csv")
    train(*first, "--epochs=1", "--checkpoint=mon")
    saved = {path: path.read_bytes() for path in Path("mon").rglob("*.*")}
    again = predict(*day, "--test=a.csv", "--epochs=1", "--init-from=mon")
    np.testing.assert_allclose(again, predict(*first, "--epochs=2"), atol=1e-6)
    frozen = predict(*day, "--test=a.csv", "--init-from=mon", "--lr=1e-12")
    np.testing.assert_allclose(frozen, predict(*first, "--epochs=1"), atol=1e-6)

    others = write(Path("b.csv"), CLICKS, clicks(500, 2, users=range(200, 400)))
    train("--train", others, "--init-from=mon", "--checkpoint=tue", ranks=2)
    train("--checkpoint=tue", "--resume", "--export=e")
    users = {str(row[0]) for row in clicks(500, 1) + clicks(500, 2, users=range(200, 400))}
    assert Exported(Path("e")).ids("user") == users
    assert saved == {path: path.read_bytes() for path in Path("mon").rglob("*.*")}


def test_going_on_is_refused_where_it_would_spoil_a_model(train):
    day = ("--train", write(Path("a.csv"), CLICKS, clicks(200, 1)))
    train(*day, *LISTED, *GIVEN, "--checkpoint=mon")
    for flags, message in {
        ("--init-from=typo",): "typo holds no checkpoint",
        ("--init-from=mon", "--dim=5"): 'with --dim "4"',
        ("--init-from=mon", "--checkpoint=mon"): "a folder of its own",
        ("--init-from=mon", "--checkpoint=mon", "--resume"): "without --init-from",
        ("--init-from=mon", "--weight=price"): "does not learn from",
    }.items():
        assert message in train(*day, *flags, fails=True)


def test_outputs_are_refused_where_they_would_destroy_files_or_pass_for_data(train):
    data = write(Path("day/user.ids.csv"), CLICKS, clicks(300, 1))
    before = data.read_bytes()
    flags = (*LISTED, *GIVEN, "--epochs=1")
    assert "could overwrite" in train("--train", data, *flags, "--export=day", fails=True)
    for name in ("day", "day/*"):
        assert "lies within" in train("--train", name, *flags, "--checkpoint=day/m", fails=True)
    assert "lies within" in train(
        "--train=day", *flags, "--test=day", "--predictions=day/p", fails=True
    )
    train("--train=day", *flags, "--checkpoint=day/_m")
    scoring = ("--checkpoint=day/_m", "--resume", "--test", data)
    shard = next(Path("day/_m").glob("*/shard-0.safetensors"))
    assert "part of a checkpoint" in train(*scoring, "--predictions", shard, fails=True)
    assert "of the export" in train(
        *scoring, "--export=e", "--predictions=e/model.json", fails=True
    )
    assert data.read_bytes() == before
    train(*scoring)


def test_an_export_that_was_killed_halfway_is_replaced(train):
    flags = ("--train", write(Path("a.csv"), CLICKS, clicks(300, 1)), *LISTED, *GIVEN, "--export=e")
    train(*flags)
    whole = {path.name: path.read_bytes() for path in Path("e").iterdir()}
    Path("e/.gradsum-train.tmp").mkdir()
    Path("e/model.json").rename("e/.gradsum-train.tmp/model.json")
    Path("e/.gradsum-train.replacing").touch()
    train(*flags)
    assert {path.name: path.read_bytes() for path in Path("e").iterdir()} == whole


def test_a_later_day_is_refused_if_it_has_one_class_or_its_base_was_replaced(train):
    days = [write(Path(f"{day}.csv"), CLICKS, clicks(300, day)) for day in range(3)]
    train("--train", days[0], *LISTED, *GIVEN, "--checkpoint=first")
    nothing = write(Path("none.csv"), "clicked,user,item,tags,price", [(0, 1, 2, "t1", 3)] * 99)
    assert "every label" in train("--train", nothing, "--init-from=first", fails=True)
    second = ("--train", days[1], "--init-from=first", "--checkpoint=second", "--resume")
    train(*second)
    train(*second)
    shutil.rmtree("first")
    train(*second)
    train("--train", days[2], *LISTED, *GIVEN, "--checkpoint=first")
    assert "another model" in train(*second, fails=True)


def test_only_the_ratios_of_a_later_days_weights_matter(train, predict):
    train(
        "--train", write(Path("a.csv"), CLICKS, clicks(300, 1)), *LISTED, *GIVEN, "--checkpoint=m"
    )
    results = []
    for unit in (1, 1024):
        rows = [(*row, unit * (1 + i % 2)) for i, row in enumerate(clicks(300, 2))]
        write(Path("b.csv"), CLICKS + ",w", rows)
        results.append(predict("--train=b.csv", "--init-from=m", "--weight=w", "--test=a.csv"))
    np.testing.assert_array_equal(*results)


def test_a_column_that_was_blank_is_learnt_on_the_day_that_fills_it(train):
    write(Path("a.csv"), "user,price,y", [(f"u{i % 9}", "", i % 2) for i in range(300)])
    write(Path("b.csv"), "user,price,y", [(f"u{i % 9}", i / 7, int(i > 150)) for i in range(300)])
    write(Path("c.csv"), "user,price,y", [("u1", i / 7.1, int(i > 150)) for i in range(300)])
    train("--train=a.csv", *GIVEN, "--checkpoint=m")
    assert train("--train=b.csv", "--init-from=m", "--test=c.csv")["test"]["auc"] > 0.95


@pytest.mark.parametrize("task", [("--task=ranking",), ()])
def test_rows_of_weight_zero_leave_nothing_in_the_model(train, task):
    rows = [(f"u{i % 50}", f"i{i % 31}", 1 + i % 5, i % 50 < 40) for i in range(600)]
    write(Path("a.csv"), "user,item,rating,w", rows)
    train("--train=a.csv", "--weight=w", *task, *GIVEN, "--export=e")
    assert Exported(Path("e")).ids("user") == {f"u{i}" for i in range(40)}


def test_gzip_members_are_all_read_or_the_file_is_refused(train):
    lines = write(Path("a.csv"), CLICKS, clicks(300, 1)).read_bytes().splitlines(keepends=True)
    first, second = (gzip.compress(b"".join(part)) for part in (lines[:100], lines[100:]))
    flags = ("--train=day", *LISTED, *GIVEN, "--validation=0", "--epochs=1")
    Path("day").mkdir()
    Path("day/empty.gz").write_bytes(gzip.compress(b""))
    Path("day/a.gz").write_bytes(first + bytes(500) + second + bytes(9))
    assert train(*flags)["rows"]["train"] == 300
    for rest in (second[:1], b"\1" + second[1:]):
        Path("day/a.gz").write_bytes(first + rest)
        assert "is damaged" in train(*flags, fails=True)
    shutil.copy("a.csv", "day/a")
    assert "count twice" in train(*flags, fails=True)


def test_a_weight_of_three_counts_as_three_rows(predict):
    rows = [
        (user, item, (user + item) % 5, 1 + i % 2 * 2)
        for i, (user, item) in enumerate(interactions(400, 1))
    ]
    # Weights are relative to their mean, which rows of weight 0 bring to 1.
    write(Path("a.csv"), "user,item,rating,n", rows + [(*row[:3], 0) for row in rows])
    write(Path("b.csv"), "user,item,rating,n", [row for row in rows for _ in range(row[3])])
    for model in (("--model=fm",), ("--model=deepfm",), ("--task=ranking",)):
        flags = (*GIVEN, *model, "--batch=800", "--validation=0", "--test=a.csv")
        weighted = predict("--train=a.csv", "--weight=n", *flags)
        np.testing.assert_allclose(weighted, predict("--train=b.csv", *flags), atol=1e-3)


def test_unseen_users_all_get_one_prediction(predict):
    write(
        Path("a.csv"), "user,item,rating", [(*pair, sum(pair) % 5) for pair in interactions(999, 1)]
    )
    write(Path("b.csv"), "id,user,item", [(i, f"new{i}", 7) for i in range(300)])
    for model in ("fm", "deepfm"):
        predictions = predict("--train=a.csv", "--test=b.csv", *GIVEN, "--model", model)
        assert len(predictions) == 300 and np.ptp(predictions) == 0


def test_long_codes_and_lists_decide_a_label(train):
    codes = [(9007199254740993000 + i % 24, i % 24 % 5 % 2) for i in range(1000)]
    write(Path("a.csv"), "device,label", codes)
    assert train("--train=a.csv", "--test=a.csv", *GIVEN)["test"]["auc"] == 1
    draws = np.random.default_rng(0).integers(100, 140, (3000, 3))
    lists = [(",".join(map(str, row)), int(min(row) < 108)) for row in draws]
    write(Path("a.csv"), "tags,label", lists[:2000])
    write(Path("b.csv"), "tags,label", lists[2000:])
    assert train("--train=a.csv", "--test=b.csv", "--list=tags", *GIVEN)["test"]["auc"] > 0.99


def test_trials_find_that_integers_are_codes_and_that_amounts_are_not(train):
    random = np.random.default_rng(0)
    codes, amounts = random.integers(600, size=(2, 1500))
    scores = 2 * random.normal(size=600)[codes] + (amounts - 300) / 100 + random.logistic(size=1500)
    write(Path("a.csv"), "shop,price,y", zip(codes, amounts, (scores > 0).astype(int), strict=True))
    assert train("--train=a.csv", *GIVEN)["chosen"] == "--categorical shop"


def test_compressed_files_give_the_bytes_of_plain_ones(train, predict):
    text = write(Path("a.csv"), CLICKS, clicks(30_000, 1)).read_bytes()
    flags = (*LISTED, *GIVEN, "--epochs=1", "--validation=0")
    expected = predict("--train=a.csv", "--test=a.csv", *flags)
    Path("a.gz").write_bytes(gzip.compress(text[:999]) + gzip.compress(text[999:]))
    subprocess.run(["zstd", "-q", "a.csv", "-o", "a.zst"], check=True)
    assert np.array_equal(predict("--train=a.gz", "--test=a.zst", *flags), expected)
    for name in ("a.gz", "a.zst"):
        whole = Path(name).read_bytes()
        for damaged in (whole[:-1], whole[:9999] + bytes([whole[9999] ^ 1]) + whole[10_000:]):
            Path("bad").write_bytes(damaged)
            assert "bad: is damaged" in train("--train=bad", *flags, fails=True)


def top_ten_quality(score, items, had, wanted):
    """The mean recall and NDCG, where score(user) has a number for each of `items`."""
    discounts, found = 1 / np.log2(np.arange(2, 12)), []
    for user, new in wanted.items():
        ranked = [items[i] for i in np.argsort(-score(user)) if items[i] not in had[user]][:10]
        hits = np.isin(ranked, list(new))
        found.append((hits.sum() / len(new), discounts @ hits / discounts[: len(new)].sum()))
    return np.mean(found, 0)


def test_ranking_reports_what_its_vectors_give(train):
    # Item i is in i more rows than chance gives it, so that few are equally popular.
    past = interactions(6000, 1) + [(f"u{n}", i) for i in range(40) for n in range(40 * i)]
    future = interactions(1000, 2, users=range(220))
    write(Path("a.csv"), "user,item", past)
    write(Path("b.csv"), "item,user", [pair[::-1] for pair in future])
    flags = ("--task=ranking", "--train=a.csv", "--test=b.csv", "--dim=16", "--validation=0")
    report = train(*flags, "--export=e", "--predictions=out")["test"]
    assert_agree(np.loadtxt("out"), "e", "user,item", future)

    users, vectors = (Exported(Path("e")).vectors(name) for name in ("user", "item"))
    had, wanted = {}, {}
    for user, item in past:
        had.setdefault(str(user), set()).add(str(item))
    for user, item in future:
        if str(user) in had and str(item) not in had[str(user)]:
            wanted.setdefault(str(user), set()).add(str(item))
    items, matrix = list(vectors), np.array(list(vectors.values()))
    own = top_ten_quality(lambda user: matrix @ users[user], items, had, wanted)
    counts = np.bincount([item for _, item in past])[list(map(int, items))]
    popular = top_ten_quality(lambda _: counts, items, had, wanted)
    assert report["users"] == len(wanted)
    np.testing.assert_allclose([report["recall"], report["ndcg"]], own, atol=1e-3)
    np.testing.assert_allclose(list(report["most_popular"].values()), popular, atol=1e-9)
    assert own[1] > 3 * popular[1]


def test_ranking_depends_on_no_server_and_on_workers_only_by_rounding(predict):
    write(Path("a.csv"), "user,item", interactions(2000, 1))
    flags = ("--task=ranking", "--train=a.csv", "--test=a.csv", *GIVEN, "--epochs=3")
    two = predict(*flags, ranks=2)
    assert np.array_equal(predict(*flags, "--servers=2", "--checkpoint=model", ranks=4), two)
    np.testing.assert_allclose(predict(*flags), two, atol=1e-5)


@pytest.fixture
def movielens():
    return Path(os.environ.get("GRADSUM_DATA_DIR") or pytest.skip("no data"), "movielens-small")


@pytest.mark.parametrize("cut", ["every other row", "in the middle"])
def test_two_halves_of_movielens_beat_either_alone(train, movielens, cut):
    header, *rows = (movielens / "train.csv").read_text().splitlines(keepends=True)
    middle = len(rows) // 2
    halves = (rows[:middle], rows[middle:]) if "middle" in cut else (rows[::2], rows[1::2])
    test, errors = ("--test", movielens / "test.csv"), []
    for name, half in zip("ab", halves, strict=True):
        Path(f"{name}.csv").write_text(header + "".join(half))
        errors.append(train(f"--train={name}.csv", *test, "--checkpoint", name)["test"]["rmse"])
    assert train("--train=b.csv", *test, "--init-from=a")["test"]["rmse"] < min(errors) - 0.005


def test_ranking_on_movielens_is_as_good_as_alternating_least_squares(train, movielens):
    files = ("--train", movielens / "train.csv", "--test", movielens / "test.csv")
    report = train("--task=ranking", *files)["test"]
    # The best of ten settings of the package implicit 0.7.3 has an NDCG of 0.367.
    assert report["ndcg"] > max(0.95 * 0.367, report["most_popular"]["ndcg"])


# The release of format version 2 made these checkpoints from these rows, and the predictions. Never
# make them again: they stand for those that users hold.
def rows_of_version_two(name):
    if name == "finished-criteo":
        cells = [[i % 2, *[i % 7] * 13, *[f"a{i % 3}"] * 26] for i in range(60)]
        return "".join("\t".join(map(str, row)) + "\n" for row in cells)
    rows = range(60_000 if name == "killed-large" else 200)
    return "userId,movieId,rating\n" + "".join(f"{i % 13},{i % 7},{i % 5 + i % 7}\n" for i in rows)


@pytest.mark.parametrize("name", ["finished-criteo", "finished-ratings"])
def test_a_model_of_version_two_scores_exports_and_goes_on(train, predict, name):
    shutil.copytree(ROOT / "tests/train/version2" / name, "old")
    Path("rows").write_text(rows_of_version_two(name))
    old = ("--checkpoint=old", "--resume")
    expected = np.loadtxt(ROOT / "tests/train/version2" / f"{name}.txt")
    np.testing.assert_allclose(predict(*old, "--test=rows"), expected, atol=1e-5)
    assert "needs its --train files" in train(*old, "--export=e", fails=True)
    train(*old, "--train=rows", "--export=e")
    assert Exported(Path("e")).model["unnamed_rows"] == 0
    frozen = predict("--init-from=old", "--train=rows", "--test=rows", "--lr=1e-12")
    np.testing.assert_allclose(frozen, expected, atol=1e-5)


def test_an_unfinished_large_job_of_version_two_misses_no_row(train):
    shutil.copytree(ROOT / "tests/train/version2/killed-large", "old")
    rows = rows_of_version_two("killed-large")
    Path("rows").write_text(rows.replace("12,", "11,"))
    assert "is not that of" in train("--checkpoint=old", "--resume", "--train=rows", fails=True)
    Path("rows").write_text(rows)
    report = train("--checkpoint=old", "--resume", "--train=rows")
    assert report["counters"]["tables"][0]["pushed_ids"] == 2 * 60_000

"""Timelines, read back with the json module."""

import json
import signal
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

import gradsum as gs

AWKWARD = 'a"b\\\n\x01é]'


def read(path):
    """Each track's spans, by the names of its process and thread. They must nest."""
    events = json.loads(path.read_bytes())
    names = {(e["name"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    tracks = defaultdict(list)
    for span in (e for e in events if e["ph"] == "X"):
        tracks[names["process_name", span["pid"]], names["thread_name", span["tid"]]].append(span)
    for spans in tracks.values():
        ends = []
        for start, length in sorted((span["ts"], -span["dur"]) for span in spans):
            ends = [end for end in ends if end > start]
            assert all(start - length <= end for end in ends)
            ends.append(start - length)
    return tracks


def count(spans):
    return Counter(span["name"] for span in spans)


@pytest.mark.parametrize("ending", ["returns", "raises"])
def test_one_file_has_all_ranks_even_if_the_job_fails(execute, tmp_path, ending):
    def script():
        def main(worker):
            table = worker.table("t", 2)
            for _ in range(3):
                table.push([1, 2], table.pull([1, 2]))
                worker.step()
            worker.allreduce(1)
            worker.save(sys.argv[1])
            assert sys.argv[2] == "returns"

        gs.run(main, servers=1, timeline=sys.argv[1] + "/timeline.json")

    path = tmp_path / "timeline.json"
    path.write_text("what an earlier job left" * 10_000)
    before = time.time()
    execute(script, tmp_path, ending, ranks=3, fails=ending == "raises")
    tracks = read(path)
    assert set(tracks) == {("rank 0", "worker"), ("rank 1", "worker"), ("rank 2", "shard 0")}
    applies = tracks["rank 2", "shard 0"]
    assert count(applies) == {"apply": 3}
    assert before < applies[0]["ts"] / 1e6 < time.time()
    for rank in "01":
        spans = tracks[f"rank {rank}", "worker"]
        assert count(spans) >= Counter(pull=3, push=3, step=3, allreduce=1, save=1, wait=8)
        steps = [span for span in spans if span["name"] == "step"]
        for step, apply in zip(steps, applies, strict=True):
            assert step["ts"] - 100 <= apply["ts"] <= step["ts"] + step["dur"] + 100


def test_connected_workers_share_a_file_and_names_stay_text(address, tmp_path):
    path = tmp_path / "timeline.json"

    def work(rank):
        time.sleep(0.3 * rank)
        with gs.connect([address], rank, 2, timeline=path) as worker:
            worker.table(AWKWARD, 1).push([0], [1])

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, range(2)))
    tracks = read(path)
    for rank in "01":
        spans = tracks[f"rank {rank}", "worker"]
        assert [span["args"]["of"] for span in spans if span["name"] == "push"] == [AWKWARD]


def test_a_killed_process_leaves_its_spans(start, tmp_path):
    def script():
        gs.run(lambda worker: (worker.step(), time.sleep(100)), timeline=sys.argv[1])

    path = tmp_path / "timeline.json"
    process = start(script, path)
    while not (path.exists() and path.read_text().count('"apply"')):
        assert process.poll() is None
        time.sleep(0.05)
    time.sleep(0.3)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert count(read(path)["rank 0", "worker"])["step"] == 1


def test_a_long_job_stops_at_the_limit_and_says_so(tmp_path):
    path = tmp_path / "timeline.json"
    gs.run(lambda worker: [worker.step() for _ in range(90_000)], timeline=path)
    spans = [event for event in json.loads(path.read_bytes()) if event["ph"] == "X"]
    assert (len(spans), spans[-1]["name"]) == (250_001, "timeline full")


def test_a_path_that_cannot_be_written_is_refused_before_the_job(tmp_path):
    with pytest.raises(gs.Error, match=r"run: cannot write the timeline .*absent.*No such file"):
        gs.run(lambda _: pytest.fail("it ran"), timeline=tmp_path / "absent" / "timeline.json")
    with pytest.raises(gs.Error, match=r"run: cannot write the timeline .*Is a directory"):
        gs.run(lambda _: pytest.fail("it ran"), timeline=tmp_path)
    with pytest.raises(gs.Error, match=r"run: cannot write the timeline .*a device or a pipe"):
        gs.run(lambda _: pytest.fail("it ran"), timeline="/dev/null")

"""Usage: unclosed_worker.py ADDRESS HOST HOLDER ENDING

Worker 1 of 2, which is never closed. It pushes 1, steps, pushes 10 unless ENDING is
"raises_between_steps", and ends. HOST is what calls its function, and HOLDER what refers to it.
"""

import contextlib
import gc
import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gradsum as gs

kept = []


def connect(address):
    return gs.connect([address], rank=1, size=2)


def train(address, holder, ending, worker=None):
    worker = worker or connect(address)
    if holder == "global":
        kept.append(worker)
    elif holder == "cycle":
        cycle = [worker]
        cycle.append(cycle)
    table = worker.table("t", 1, optimizer=gs.Sgd(lr=1))
    table.push([0], [1])
    worker.step()
    if ending != "raises_between_steps":
        table.push([0], [10])
    if ending == "recovers":
        with contextlib.suppress(gs.Error):
            table.push([0], [float("nan")])
    elif ending == "deletes":
        del worker, table
    elif ending.startswith("exits"):
        sys.exit(int(ending[-1]))
    elif ending.startswith("raises"):
        raise KeyError("no such feature")


def run_in(host, *arguments):
    if host in ("fork", "spawn"):
        child = multiprocessing.get_context(host).Process(target=train, args=arguments)
        child.start()
        child.join()
    elif host in ("thread", "thread_given_the_worker"):
        given = () if host == "thread" else (connect(arguments[0]),)
        thread = threading.Thread(target=train, args=(*arguments, *given))
        del given
        thread.start()
        thread.join()
    elif host in ("thread_pool", "process_pool", "kept_future"):
        with (ProcessPoolExecutor if host == "process_pool" else ThreadPoolExecutor)(1) as pool:
            future = pool.submit(train, *arguments)
        if host == "kept_future":
            kept.append(future)
    elif host == "multiprocessing_pool":
        with multiprocessing.Pool(1) as pool:
            pool.apply_async(train, arguments)
            pool.close()
            pool.join()
    else:
        try:
            train(*arguments)
        except KeyError as error:
            print(error)


if __name__ == "__main__":
    run_in(sys.argv[2], sys.argv[1], *sys.argv[3:])
    gc.collect()

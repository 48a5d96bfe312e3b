"""Forked children get a listener of their own, and leave the parent's alone."""

import subprocess
import sys
from pathlib import Path

import pytest

# A process of its own, so that children can exit normally, running every finaliser.
PRELUDE = """
import ctypes, gc, os, signal, sys, threading
from pgfresh import Listener
from pgfresh import cached, fresh
from tests.support.shop import connect, is_hit, value, warm
from tests.support.waiting import wait_until

dsn = sys.argv[1]
listener = Listener(dsn, max_staleness=30)
pause = lambda: None

def run(*query):
    with connect(dsn) as db:
        return value(db, *query)

@cached(listener, "products")
def price():
    found = run()
    pause()
    return found

def follows(new):
    warm(price)
    run("UPDATE products SET price = %s RETURNING 1", new)
    wait_until(lambda: price() == new)
    listener.catch_up()
    assert warm(price) == new

def fork(work, by=os.fork):
    if pid := by():
        return pid
    signal.alarm(15)
    work()
    gc.collect()
    sys.exit(0)

def join(pid):
    assert os.waitpid(pid, 0)[1] == 0
"""

SCENARIOS = {
    "warm cache": """
warm(price)
join(fork(lambda: None))
join(fork(listener.close))
join(fork(lambda: follows(11)))
join(fork(lambda: (follows(12), join(fork(lambda: follows(13))), follows(14))))
""",
    "write before the child's first call": """
warm(price)
def child():
    run("UPDATE products SET price = 11 RETURNING 1")
    assert price() == 11
join(fork(child))
""",
    "in C, which runs no hook": """
warm(price)
def child():
    with fresh():
        price()
    run("UPDATE products SET price = 11 RETURNING 1")
    with fresh():
        assert price() == 11
    follows(12)
    os._exit(0)
join(fork(child, by=ctypes.PyDLL(None).fork))
""",
    "load under way": """
loading, release = threading.Event(), threading.Event()
pause = lambda: threading.current_thread() is thread and (loading.set(), release.wait())
thread = threading.Thread(target=price)
thread.start()
loading.wait()
join(fork(lambda: follows(11)))
release.set()
thread.join()
""",
    "locks held": """
from pgfresh.core.loads import flights
warm(price)
feed, held, release = listener.feed, threading.Event(), threading.Event()
def hold():
    with feed._lock, feed.freshness._lock, feed.reconnect_loop.rounds._lock:
        with flights._lock, price.stats.__self__._lock:
            held.set()
            release.wait()
threading.Thread(target=hold).start()
held.wait()
pid = fork(lambda: follows(11))
release.set()
join(pid)
""",
    "verdict half recorded": """
import weakref
warm(price)
freshness = listener.feed.freshness
whole, freshness._by_relation = freshness._by_relation, weakref.WeakValueDictionary()
pid = fork(lambda: follows(11))
freshness._by_relation = whole
join(pid)
""",
}

EPILOGUE = """
follows(99)
assert listener.status().reconnects == 0
"""


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_parent_and_children_stay_fresh_and_get_hits(products, dsn, scenario):
    script = PRELUDE + SCENARIOS[scenario] + EPILOGUE
    # Python 3.12 warns of any fork in a process with threads.
    command = [sys.executable, "-Werror", "-Wignore::DeprecationWarning", "-c", script, dsn]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")

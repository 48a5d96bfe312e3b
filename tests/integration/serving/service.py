"""A running `pgfresh serve`, as its clients and its operator see it."""

import re
import subprocess
import threading
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_until

LAYER = "X-Pgfresh-Layer"


class Service:
    def __init__(self, process):
        self.process = process
        self.log = ""
        self.reader = threading.Thread(target=self._read_log)
        self.reader.start()

    def _read_log(self):
        for line in self.process.stderr:
            self.log += line

    def logged(self, pattern, times=1):
        wait_until(lambda: len(re.findall(pattern, self.log)) >= times or not self.reader.is_alive(), 60)
        found = re.findall(pattern, self.log)
        assert len(found) >= times, self.log
        return found

    def workers(self, count):
        """The ids of all the workers so far, once there have been this many."""
        return [int(pid) for pid in self.logged(r"Worker (\d+) is ready", count)]

    def search(self, q, **parameters):
        return self.http.get("/search", params={"q": q, **parameters})

    def warm(self, q):
        wait_until(lambda: self.search(q).headers.get(LAYER) == "cache")

    def health(self):
        return self.http.get("/healthz").json()["status"]

    def metrics(self):
        return samples(self.http.get("/metrics").text)


def samples(text):
    """By name and label values, the labels in alphabetical order."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@contextmanager
def serving(cli, *arguments, workers=1, **env):
    with cli.start("serve", "--port", 0, "--workers", workers, *arguments, **env) as process:
        service = Service(process)
        try:
            [service.url] = service.logged(r"Serving (\S+)")
            service.workers(workers)
            # A connection for each request, so that any worker may take it.
            limits = httpx.Limits(max_keepalive_connections=0)
            with httpx.Client(
                base_url=service.url, limits=limits, timeout=30, trust_env=False
            ) as service.http:
                yield service
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                raise
            service.reader.join()
    assert "Traceback" not in service.log, service.log


def keys(response):
    assert response.status_code == 200, response.text
    return [block["key"] for block in response.json()["evidence"]]

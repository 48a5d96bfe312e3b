"""A view that sends mail or queues a task runs each time."""

import smtplib
from unittest import mock

import celery
import dramatiq
import flask
import huey
import pytest
import rq
from dramatiq.brokers.stub import StubBroker

from pgfresh.flask import cached_view
from tests.support.attached import app, driver
from tests.support.visitors import is_hit

__all__ = ["app", "driver"]


def job():
    return None


def with_celery():
    return celery.Celery(broker="memory://", set_as_current=False).task(job, shared=False).delay


def with_rq():
    redis = mock.MagicMock(**{"info.return_value": {"redis_version": "7.0.0"}})
    return lambda: rq.Queue(connection=redis).enqueue("os.getpid")


def with_smtp():
    server = smtplib.SMTP(local_hostname="localhost")
    server.send, server.getreply = mock.Mock(), lambda: (250, b"")
    server.data = lambda _: (250, b"")
    return lambda: server.sendmail("shop@example.com", "visitor@example.com", "Welcome")


SENDERS = {
    "nothing": lambda: job,
    "celery": with_celery,
    "celery by name": lambda: lambda: with_celery().__self__.app.send_task("job"),
    "dramatiq": lambda: dramatiq.actor(job, broker=StubBroker()).send,
    "huey": lambda: huey.MemoryHuey().task()(job),
    "rq": with_rq,
    "smtplib": with_smtp,
}


@pytest.mark.parametrize("sender", SENDERS)
def test_only_a_view_that_sends_nothing_hits(app, sender):
    site, send = flask.Flask(__name__), SENDERS[sender]()

    @site.get("/")
    @cached_view
    def welcome():
        send()
        return [app.value()]

    responses = [site.test_client().get("/") for _ in range(12)]
    assert {response.status_code for response in responses} == {200}
    assert any(map(is_hit, responses)) == (sender == "nothing")

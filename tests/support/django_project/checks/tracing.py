"""Starts the tracer that TRACER names, before Django. Its spans stay in `spans`, and it sends nothing."""

import os
from importlib import import_module
from typing import NamedTuple

import settings  # noqa: F401 - it chooses Django's driver, before a tracer imports them all

TRACER = os.environ["TRACER"]


class Span(NamedTuple):
    name: str
    text: str
    is_hit: bool


_spans = []


def datadog():
    # Any address that it may still try is that of a socket which the test watches.
    os.environ.update(
        DD_TRACE_AGENT_URL=f"unix://{os.environ['AGENT_SOCKET']}",
        DD_DOGSTATSD_URL=f"unix://{os.environ['AGENT_SOCKET']}",
        DD_INSTRUMENTATION_TELEMETRY_ENABLED="false",
        DD_REMOTE_CONFIGURATION_ENABLED="false",
        DD_CRASHTRACKING_ENABLED="false",
        DD_RUNTIME_METRICS_ENABLED="false",
        DD_TRACE_STATS_COMPUTATION_ENABLED="false",
        _DD_GLOBAL_TRACER_INIT="false",  # whose writer would ask the agent about itself at once
        DD_DBM_PROPAGATION_MODE="full",  # a comment with the trace's id, before each statement
    )
    import ddtrace
    from ddtrace.internal import writer

    class InMemory(writer.LogWriter):
        def write(self, spans=None):
            _spans.extend(Span(s.name, s.resource, s.get_tag("pgfresh.hit") == "true") for s in spans or ())

    writer.create_trace_writer = lambda **_: InMemory()
    ddtrace.tracer = import_module("ddtrace.trace").tracer
    ddtrace.patch(django=True, psycopg=True, asyncpg=True)
    return ddtrace.tracer.trace, lambda: None


def opentelemetry():
    from opentelemetry import trace
    from opentelemetry.instrumentation.asyncpg import AsyncPGInstrumentor
    from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
    from opentelemetry.instrumentation.psycopg2 import Psycopg2Instrumentor
    from opentelemetry.instrumentation.sqlalchemy import SQLAlchemyInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class InMemory(SpanProcessor):
        def on_end(self, span):
            tags = span.attributes
            _spans.append(Span(span.name, tags.get("db.statement", ""), "pgfresh.hit" in tags))

    provider = TracerProvider()
    provider.add_span_processor(InMemory())
    trace.set_tracer_provider(provider)
    for each in (AsyncPGInstrumentor, PsycopgInstrumentor, Psycopg2Instrumentor, SQLAlchemyInstrumentor):
        each().instrument(enable_commenter=True, skip_dep_check=True)
    return provider.get_tracer("tests").start_as_current_span, lambda: None


def sentry():
    import sentry_sdk
    from sentry_sdk.integrations.asyncpg import AsyncPGIntegration
    from sentry_sdk.integrations.django import DjangoIntegration
    from sentry_sdk.integrations.sqlalchemy import SqlalchemyIntegration

    class InMemory(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                for span in item.payload.json["items"] if item.type == "span" else ():
                    _spans.append(Span(span["name"], span["name"], "pgfresh.hit" in span["attributes"]))

    sentry_sdk.init(
        dsn="http://key@sentry.invalid/1",
        transport=InMemory,
        spotlight=False,
        traces_sample_rate=1.0,
        auto_enabling_integrations=False,
        integrations=[AsyncPGIntegration(), DjangoIntegration(), SqlalchemyIntegration()],
    )
    return lambda name: sentry_sdk.start_span(name=name), sentry_sdk.flush


start_span, _flush = {"datadog": datadog, "opentelemetry": opentelemetry, "sentry": sentry}[TRACER]()


def take_spans():
    """Those that have ended since the last call."""
    _flush()
    return [_spans.pop(0) for _ in range(len(_spans))]

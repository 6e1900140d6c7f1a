"""Prometheus metrics. They come from the tables, so they cover every worker and outlast a restart.

A label is a word of ours or a destination's name, and never anything that a sender wrote.
"""

import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Text, cast, func, select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.admin.health import Condition, Health
from pulmonode.node.admin.queues import destination_queues
from pulmonode.node.store.audit import REFUSALS, Refusals
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import FINAL_STATES, Job, JobState
from pulmonode.node.workers.roster import WorkerState, roster
from pulmonode.version import VERSION

FRESH_SECONDS = 1
"""Anyone may ask, so an answer is kept this long."""
HOUR = 3600
MOST_TIMED = 200
QUANTILES = (0.5, 0.95)


def _gauge(name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
    family = GaugeMetricFamily(f"pulmonode_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric([str(each) for each in (key if isinstance(key, tuple) else (key,))], value)
    return family


def _quantiles(values: list[float]) -> dict[float, float]:
    return {share: sorted(values)[int(share * len(values))] for share in QUANTILES if values}


class Metrics(Collector):
    def __init__(self, settings: Settings, database: Database, health: Health, refusals: Refusals) -> None:
        self._settings, self._database, self._health, self._refusals = settings, database, health, refusals
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._lock, self._text, self._stale_at = threading.Lock(), b"", 0.0

    def text(self) -> bytes:
        with self._lock:
            if time.monotonic() >= self._stale_at:
                self._text = generate_latest(self._registry)
                self._stale_at = time.monotonic() + FRESH_SECONDS
            return self._text

    def collect(self) -> Iterator[Metric]:
        checks, totals = self._health.check(), self._refusals.totals()
        yield _gauge("build_info", "The release.", {VERSION: 1}, "version")
        healthy = {name: condition is not Condition.FAILING for name, condition in checks.items()}
        yield _gauge("healthy", "The checks of /health.", healthy, "check")
        free = shutil.disk_usage(self._settings.data_dir).free
        yield _gauge("disk_free_bytes", "Free room in the data folder.", {(): free})
        refusals = CounterMetricFamily("pulmonode_refusals", "Callers that were turned away.", labels=["act"])
        for act in REFUSALS:
            refusals.add_metric([act], totals[act])
        yield refusals
        if healthy["database"]:
            with self._database.reading() as session:
                yield from _of_jobs(session, time.time())
                yield from self._of_destinations(session, time.time())
                states = [member.state for member in roster(session)]
                yield _gauge(
                    "workers", "The workers.", {each: states.count(each) for each in WorkerState}, "state"
                )

    def _of_destinations(self, session: Session, now: float) -> Iterator[Metric]:
        queues = destination_queues(session, self._settings.destinations)
        for name, text, values in (
            ("deliveries_pending", "Results that are yet to be sent.", [q.pending for q in queues]),
            ("deliveries_held", "Results that are held for review.", [q.held for q in queues]),
            (
                "delivery_oldest_seconds",
                "Since the images of the oldest pending result came.",
                [now - (q.oldest_at or now) for q in queues],
            ),
            (
                "destination_failing",
                "A pending result did not get through.",
                [bool(q.trouble) for q in queues],
            ),
        ):
            yield _gauge(
                name, text, dict(zip(self._settings.destinations, values, strict=True)), "destination"
            )


def _of_jobs(session: Session, now: float) -> Iterator[Metric]:
    counts = select(Job.state, func.count()).group_by(Job.state)
    every = dict.fromkeys(JobState, 0) | dict(session.execute(counts).all())
    yield _gauge("jobs", "The jobs in the table.", every, "state")
    oldest = session.scalar(select(func.min(Job.received_at)).filter_by(state=JobState.QUEUED))
    yield _gauge(
        "queue_oldest_seconds", "Since the images of the oldest queued job came.", {(): now - (oldest or now)}
    )

    # The cast keeps the database on the index of times.
    state, is_recent = cast(Job.state, Text), Job.changed_at > now - HOUR
    recent = dict(session.execute(select(state, func.count()).where(is_recent).group_by(state)).all())
    ended = {each: recent.get(each, 0) for each in FINAL_STATES}
    yield _gauge("jobs_ended_last_hour", "Jobs that ended in the last hour.", ended, "state")

    timed = select(Job.changed_at - Job.received_at, Job.stages).where(is_recent, state == JobState.DELIVERED)
    turnarounds, stages = [], defaultdict(list)
    for seconds, of_job in session.execute(timed.order_by(Job.changed_at.desc()).limit(MOST_TIMED)):
        turnarounds.append(seconds)
        for stage in of_job:
            stages[stage["name"]].append(stage["ended_at"] - stage["started_at"])
    yield _gauge(
        "turnaround_seconds",
        "From last image to delivery, in the last hour.",
        _quantiles(turnarounds),
        "quantile",
    )
    by_stage = {
        (name, share): value for name, all_ in stages.items() for share, value in _quantiles(all_).items()
    }
    yield _gauge(
        "stage_seconds", "Each stage of the analysis, in the last hour.", by_stage, "stage", "quantile"
    )

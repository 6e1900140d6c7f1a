"""The tables. They are the truth about all work; times are Unix seconds.

A change here needs a migration in migrations/versions.
"""

from pulmonode.node.store.tables.audit import AuditEntry
from pulmonode.node.store.tables.base import Base
from pulmonode.node.store.tables.jobs import (
    FINAL_STATES,
    UNFINISHED_STATES,
    Delivery,
    Event,
    Job,
    JobState,
    SendState,
    Stage,
    StoredObject,
    Transfer,
    Work,
    search_key,
)
from pulmonode.node.store.tables.retrieval import Match, Pull, PullState, Retrieval, Search
from pulmonode.node.store.tables.workers import Node, Worker

__all__ = [
    "FINAL_STATES",
    "UNFINISHED_STATES",
    "AuditEntry",
    "Base",
    "Delivery",
    "Event",
    "Job",
    "JobState",
    "Match",
    "Node",
    "Pull",
    "PullState",
    "Retrieval",
    "Search",
    "SendState",
    "Stage",
    "StoredObject",
    "Transfer",
    "Work",
    "Worker",
    "search_key",
]

"""A listener in front of a desk, and the audit trail that it leaves."""

from contextlib import contextmanager

from sqlalchemy import select

from pulmonode.node.delivery.transactions import Reports
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.listener import listening
from pulmonode.node.store import audit
from pulmonode.node.store.tables import AuditEntry


@contextmanager
def opened(desk):
    desk.refusals = audit.Refusals()
    arrivals = Arrivals(desk.settings, desk.database, desk.spool)
    with listening(desk.settings, arrivals, desk.refusals, Reports(desk.database, desk.settings.delivery)):
        yield desk.settings.listener.port


def trail(desk):
    desk.refusals.write(desk.database)
    with desk.database.reading() as session:
        entries = session.scalars(select(AuditEntry).order_by(AuditEntry.id))
        return [(entry.act, entry.who, entry.address, entry.detail) for entry in entries]

"""How each destination is doing, as the tables tell it."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from pulmonode.node.store.tables import Delivery, Job, SendState


@dataclass(frozen=True)
class Queue:
    name: str
    pending: int
    held: int
    oldest_at: float | None
    """When the images of the oldest pending delivery came."""
    trouble: str
    """Why the last attempt did not get through, as in "refused the connection". Empty while all is well."""
    next_try_at: float | None
    last_delivered: Job | None


def destination_queues(session: Session, names: Iterable[str]) -> list[Queue]:
    return [_queue(session, name) for name in names]


def _queue(session: Session, name: str) -> Queue:
    def rows(state: SendState, *columns: object) -> Select:
        chosen = select(*columns).select_from(Delivery)  # type: ignore[call-overload]
        return chosen.where(Delivery.destination == name, Delivery.state == state)

    counts = rows(SendState.PENDING, Delivery.held, func.count()).group_by(Delivery.held)
    by_held = dict(session.execute(counts).all())
    oldest = rows(SendState.PENDING, Job.received_at).join(Delivery.job).where(~Delivery.held)
    stuck = rows(SendState.PENDING, Delivery).where(~Delivery.held, Delivery.reason != "")
    first_stuck = session.scalar(stuck.order_by(Delivery.due_at, Delivery.id).limit(1))
    delivered = rows(SendState.DELIVERED, Job).join(Delivery.job)
    return Queue(
        name,
        pending=by_held.get(False, 0),
        held=by_held.get(True, 0),
        oldest_at=session.scalar(oldest.order_by(Delivery.id).limit(1)),
        trouble=first_stuck.reason if first_stuck else "",
        next_try_at=first_stuck.due_at if first_stuck else None,
        last_delivered=session.scalar(delivered.order_by(Delivery.id.desc()).limit(1)),
    )

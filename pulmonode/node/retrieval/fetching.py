"""Bringing one series, or one whole study, by C-GET or C-MOVE, and judging whether all of it came."""

import threading
import time
from contextlib import suppress

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import build_context

from pulmonode.config.settings import Settings
from pulmonode.errors import TryLater
from pulmonode.node.receiving import admission
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.intake import Bearer, take_in
from pulmonode.node.receiving.invitation import Invitation
from pulmonode.node.retrieval.getting import LOW, NotOffered, Outcome, get
from pulmonode.node.retrieval.source import Refused, Source, identifier
from pulmonode.node.wire import protocol
from pulmonode.node.wire.dimse import Instance, Status

MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")
WITH_WARNINGS, DESTINATION_UNKNOWN = 0xB000, 0xA801
LATE_SECONDS = 5
"""Some archives answer a C-MOVE before they have sent. They may pause this long."""


def why_no_move(settings: Settings, source: Source) -> str:
    """What is sure to keep the source's images from reaching us, or ""."""
    addresses = admission.addresses_of(source.peer.host)
    if admission.parsed(settings.listen_address[0]).is_loopback and not any(a.is_loopback for a in addresses):
        return (
            "cannot send to us for a C-MOVE, since the node listens on this machine only. "
            f"List {source.peer.ae_title} under `senders`, and leave `listener.host` out"
        )
    return ""


class Fetcher:
    def __init__(self, settings: Settings, source: Source, arrivals: Arrivals, stop: threading.Event) -> None:
        self._settings, self._source, self._arrivals, self._stop = settings, source, arrivals, stop
        self._called = settings.retrieval.called or source.our_title
        methods = {"get": [self._get], "move": [self._move], "auto": [self._get, self._move]}
        self._methods = methods[settings.retrieval.method]

    def fetch(self, study_uid: str, series_uid: str | None, expected: int, *, is_retry: bool) -> int:
        """Returns how many instances came. Raises Refused unless that is all."""
        keys = {"SeriesInstanceUID": series_uid} if series_uid else {}
        request = identifier("SERIES" if series_uid else "STUDY", StudyInstanceUID=study_uid, **keys)
        troubles: list[Exception] = []
        for method in list(self._methods):
            self._arrivals.invitation = invitation = Invitation(study_uid, self._is_source)
            try:
                if self._stop.is_set():
                    raise TryLater("was left, as the node stops")
                outcome = method(request, invitation)
                self._judge(outcome, invitation, series_uid, expected, is_retry)
            except (Refused, TryLater) as trouble:
                if invitation.came:
                    raise
                troubles.append(trouble)
            else:
                self._methods.sort(key=lambda each: each != method)
                return invitation.count(series_uid)
            finally:
                self._arrivals.invitation = None
        told = [trouble for trouble in troubles if not isinstance(trouble, NotOffered)]
        kind = Refused if any(isinstance(trouble, Refused) for trouble in told) else TryLater
        causes = dict.fromkeys(map(str, told or troubles))
        raise kind(" It also ".join(cause if cause.endswith("?") else f"{cause}." for cause in causes))

    def _is_source(self, title: str, address: str) -> bool:
        peer, own, caller = self._source.peer, self._settings.retrieval, admission.parsed(address)
        return title in (peer.ae_title, *own.stores_as) and (
            any(caller in network for network in own.stores_from)
            or caller in admission.addresses_of(peer.host)
        )

    def _get(self, request: Dataset, invitation: Invitation) -> Outcome:
        def store(instance: Instance, address: str) -> Status:
            bearer = Bearer(self._source.peer.ae_title, self._called, address, is_guest=True)
            return take_in(instance, self._settings, self._arrivals, bearer)

        invitation.admits = lambda _title, _address: False
        outcome = get(self._source, request, store, self._settings.retrieval.timeout_seconds)
        if not invitation.came and not invitation.refusal:
            raise Refused(f"sent nothing for a C-GET (status {outcome.status:04X})")
        return outcome

    def _move(self, request: Dataset, invitation: Invitation) -> Outcome:
        if cause := why_no_move(self._settings, self._source):
            raise TryLater(cause)
        outcome = self._ask_to_move(request)
        where = f"{self._called} with this machine's address and port {self._settings.listener.port}"
        if outcome.status == DESTINATION_UNKNOWN:
            raise TryLater(f"does not know our AE title as a C-MOVE destination. Have it register {where}")
        while (
            outcome.status == protocol.SUCCESS
            and (not outcome.completed or invitation.count() < outcome.completed)
            and time.monotonic() - invitation.last_at < LATE_SECONDS
            and not self._stop.wait(0.1)
        ):
            pass
        if not invitation.came and not invitation.refusal:
            raise Refused(
                f"sent us nothing for a C-MOVE (status {outcome.status:04X}). Does it know {where}? "
                "If the log shows that we rejected it, set `retrieval.stores_as` or `retrieval.stores_from`"
            )
        return outcome

    def _ask_to_move(self, request: Dataset) -> Outcome:
        with self._source.caller.associate([build_context(MOVE)]) as association:
            if not association.accepted_contexts:
                raise NotOffered(f"does not offer us C-MOVE. {self._source.ask_admin('to retrieve')}")
            # pynetdicom raises this when the association has just ended.
            with suppress(RuntimeError):
                for status, _ in association.send_c_move(request, self._called, MOVE, priority=LOW):
                    if "Status" in status and status.Status not in protocol.PENDING:
                        completed, warned, failed = (
                            status.get(f"NumberOf{kind}Suboperations") or 0
                            for kind in ("Completed", "Warning", "Failed")
                        )
                        return Outcome(status.Status, completed + warned, failed)
            raise Refused(f"broke off the C-MOVE. {self._source.ask_admin('C-MOVE')}")

    def _judge(
        self, outcome: Outcome, invitation: Invitation, series_uid: str | None, expected: int, is_retry: bool
    ) -> None:
        came, due = invitation.count(series_uid), max(expected, outcome.completed + outcome.failed)
        ended = outcome.status in (protocol.SUCCESS, WITH_WARNINGS)
        # Attempts add up. A file's name starts with a hash of its instance's UID.
        files = self._arrivals.spool.files(series_uid) if series_uid else []
        held = max(came, len({path.name.partition("-")[0] for path in files}))
        if came and held >= due and (ended or expected):
            return
        # An archive's counts can include copies, so one that twice says that it sent all is believed.
        if came and ended and not outcome.failed and (is_retry or came >= (expected or due)):
            return
        # A whole study holds classes that a C-GET of ours does not take.
        if came and ended and is_retry and not series_uid:
            return
        ours = f". We refused some: {invitation.refusal}" if invitation.refusal else ""
        raise Refused(f"brought only {held} of {due or 'the'} images (status {outcome.status:04X}){ours}")

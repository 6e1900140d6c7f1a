"""A destination that takes C-STORE."""

from pydicom.uid import UID

from pulmonode.config.destinations import DicomDestination, is_loopback
from pulmonode.config.settings import Settings
from pulmonode.errors import TryLater
from pulmonode.node.delivery.outlets.interface import Finding
from pulmonode.node.delivery.sender import Sender
from pulmonode.node.wire.protocol import COMMITMENT, VERIFICATION


class DicomOutlet(Sender):
    def __init__(self, destination: DicomDestination, settings: Settings) -> None:
        super().__init__(settings, destination)
        self._destination, self._settings = destination, settings
        if destination.tls:
            destination.tls.context()

    def probe(self) -> list[Finding]:
        kinds: dict[UID, list[str]] = {}
        for kind in dict.fromkeys(self._destination.objects):
            kinds.setdefault(UID(self._destination.sop_class_uid(kind)), []).append(kind)
        with self.link([VERIFICATION, *kinds]) as link:
            echoed = link.takes(VERIFICATION) and link.echo()
            lines = [(echoed, "answers C-ECHO" if echoed else "does not answer C-ECHO")]
            for sop_class, names in kinds.items():
                what = f"{sop_class.name} ({', '.join(names)})"
                if link.takes(sop_class):
                    lines.append((True, f"takes {what}"))
                else:
                    lines.append((False, f"does not take {what}. Enable it there, or list `objects` here."))
        return [*lines, self._probe_commitment()] if self._destination.commitment else lines

    def _probe_commitment(self) -> Finding:
        try:
            with Sender(self._settings, self._destination.committer).link([COMMITMENT]) as link:
                if not link.takes(COMMITMENT):
                    return False, "does not offer Storage Commitment. Enable it there, or drop `commitment`."
        except TryLater as cause:
            return False, f"for Storage Commitment, {cause}"
        host, port = self._settings.listen_address
        if is_loopback(host) and not is_loopback(self._destination.committer.host):
            how = "Until `senders` are listed it cannot call us, so it must report on our association"
        else:
            how = f"To report, it must know us as {self._settings.listener.ae_title} at port {port}"
        return True, f"offers Storage Commitment. {how}"


create = DicomOutlet

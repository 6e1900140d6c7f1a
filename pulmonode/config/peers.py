"""A DICOM application that the node calls."""

from pulmonode.config.tls import OptionalClientTls
from pulmonode.config.values import AETitle, Port, Text, Values


class Peer(Values):
    ae_title: AETitle
    """The AE title that it answers to."""
    host: Text
    """Its host name or IP address."""
    port: Port
    """Its DICOM port."""
    tls: OptionalClientTls = None
    """Call it over [TLS](tls.md): a block, or `true` to trust the system's authorities."""

    @property
    def address(self) -> str:
        return f"{self.ae_title} at {self.host}, port {self.port}{', over TLS' if self.tls else ''}"

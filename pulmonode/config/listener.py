"""Where the node listens, and to whom."""

from pydantic import Field, IPvAnyAddress, IPvAnyNetwork, model_validator

from pulmonode.config.tls import ServerTls
from pulmonode.config.values import AETitle, Port, Values


class ListenerSettings(Values):
    ae_title: AETitle = "PULMONODE"
    """The title that senders call, and that the node gives to its destinations."""
    port: Port = 11112
    """The TCP port that senders call."""
    host: IPvAnyAddress | None = None
    """The address to listen on. Left out, it is loopback until `senders` are listed, and then all."""
    tls: ServerTls | None = None
    """Take [TLS](tls.md) on that port, and nothing else."""
    max_associations: int = Field(default=64, ge=1, le=500)
    """How many senders are served at once. One more is told to call again later."""
    idle_seconds: float = Field(default=300, gt=0)
    """An association is aborted once it has been silent this long, or has fallen this far behind 1 kB/s."""
    max_instance_mib: int = Field(default=4096, ge=1)
    """A larger instance is refused, as sent or once inflated. An enhanced CT of 2,500 frames has 1,250."""


class Sender(Values):
    ae_title: AETitle
    """The title that it calls from."""
    host: IPvAnyNetwork | None = None
    """The address or network that it must call from."""

    @model_validator(mode="before")
    @classmethod
    def _from_title(cls, value: object) -> object:
        return {"ae_title": value} if isinstance(value, str | int) else value

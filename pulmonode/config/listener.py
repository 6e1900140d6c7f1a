"""Where the node listens, and to whom."""

from pydantic import Field, IPvAnyAddress, IPvAnyNetwork, model_validator

from pulmonode.config.values import AETitle, Port, Values


class ListenerSettings(Values):
    ae_title: AETitle = "PULMONODE"
    port: Port = 11112
    host: IPvAnyAddress | None = None
    """The address to listen on. Left out, it is loopback until `senders` are listed, and then all."""
    max_associations: int = Field(default=64, ge=1, le=500)


class Sender(Values):
    ae_title: AETitle
    host: IPvAnyNetwork | None = None
    """The address or network that it must call from."""

    @model_validator(mode="before")
    @classmethod
    def _from_title(cls, value: object) -> object:
        return {"ae_title": value} if isinstance(value, str | int) else value

"""Where studies are pulled from, how, and how fast."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, IPvAnyNetwork, ValidationInfo

from pulmonode.config.peers import Peer
from pulmonode.config.tls import block_or_switch
from pulmonode.config.values import AETitle, OneOrMore, Positive, Values
from pulmonode.errors import SettingsError


class Schedule(Values):
    every_minutes: Positive = 5
    """How often the source is asked for new CT studies."""
    look_back_days: int = Field(default=1, ge=0, le=365)
    """How many days before today are asked for too, since a study can reach the PACS late."""
    catch_up_days: int = Field(default=30, ge=1, le=3650)
    """After downtime, the missed days are asked for, but none longer ago than this."""


def _name_or_peer(value: object, info: ValidationInfo) -> object:
    """Left to pydantic, one mistake would be reported once for each of the two."""
    if value is None or isinstance(value, Peer):
        return value
    return Peer.model_validate(value, context=info.context) if isinstance(value, dict) else str(value).strip()


def _as_method(value: object) -> str:
    return str(value).strip().lower().removeprefix("c-")


class RetrievalSettings(Values):
    source: Annotated[str | Peer | None, BeforeValidator(_name_or_peer)] = None
    """The archive to ask: a destination's name, or a block. Left out, it is the only C-STORE destination."""
    method: Annotated[Literal["auto", "get", "move"], BeforeValidator(_as_method)] = "auto"
    """C-GET or C-MOVE. `auto` tries C-GET, and C-MOVE if that brings nothing."""
    schedule: Annotated[Schedule | None, BeforeValidator(block_or_switch)] = None
    """`true`, or a block: pull every new CT study, for a PACS that cannot route."""
    studies_per_minute: Positive = 20
    """No more are started than this, one at a time."""
    max_backlog: int = Field(default=10, ge=1)
    """Nothing is pulled while this many studies, sent or pulled, await their analysis."""
    keep_free_gib: Positive | None = None
    """Nothing is pulled while the data folder's disk has less room. Left out, it is 10, or 30% of the disk if
    that is less."""
    settle_seconds: Positive = 60
    """A study of today or yesterday is pulled once its CT series have not changed for this long."""
    tries: int = Field(default=5, ge=1, le=100)
    """How often a query or a study may fail before it is given up. An outage does not count."""
    timeout_seconds: Positive = 300
    """How long the source may be silent."""
    called: AETitle | None = None
    """The title that pulled images come to, for a [rule](routing.md) of their own. Left out, it is ours."""
    stores_as: OneOrMore[AETitle] = ()
    """For C-MOVE: titles other than its own that the source sends under."""
    stores_from: OneOrMore[IPvAnyNetwork] = ()
    """For C-MOVE: addresses or networks other than its `host` that the source sends from."""

    def peer(self, destinations: Mapping[str, object]) -> Peer:
        if isinstance(self.source, Peer):
            return self.source
        peers = {name: each for name, each in destinations.items() if isinstance(each, Peer)}
        if self.source in peers or (not self.source and len(peers) == 1):
            return peers[self.source or min(peers)]
        names = f"one of {', '.join(peers)}, or " if peers else ""
        raise SettingsError(
            f"retrieval.source: say which archive to ask. Give {names}a block with ae_title, host and port."
        )

    def check(self, destinations: Mapping[str, object], called_titles: Collection[str]) -> None:
        """Against the rest of the settings."""
        if self.called and self.called not in called_titles:
            raise ValueError(f"retrieval.called: no rule has `called: {self.called}`")
        if self.source or self.schedule:
            try:
                self.peer(destinations)
            except SettingsError as cause:
                raise ValueError(str(cause)) from None

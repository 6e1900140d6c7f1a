"""What the node, its workers and their analysis processes say to each other, as JSON."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter

from pulmonode.config.objects import DEFAULT_OPTIONS, ObjectOptions
from pulmonode.config.scores import Scoring
from pulmonode.dicom_io.succession import Digest
from pulmonode.node.logs import trace_of


class Start(BaseModel):
    """The profiles to warm up. With `check`, their models and clinical table are tried first."""

    profiles: list[str]
    scoring: Scoring
    check: bool = False


class Standing(BaseModel):
    """The result that the destinations have. If it is of this series, also what it was made from."""

    digest: Digest
    files: list[Path] = []
    earlier: list[Path] = []


class Request(BaseModel):
    kind: Literal["analysis"] = "analysis"
    files: list[Path]
    out: Path
    profile: str
    earlier: list[Path] = []
    """The folders of results that may bear on this one."""
    wanted: list[ObjectOptions] = [DEFAULT_OPTIONS]
    standing: Standing | None = None


class NoticeRequest(BaseModel):
    """For the "Not analysed" picture. The answer is "skipped" if nobody waits for these files' result."""

    kind: Literal["notice"] = "notice"
    files: list[Path]
    out: Path
    reason: str
    decode: bool
    """Whether to look at pixels, which may be what crashed the analysis."""


class Checked(BaseModel):
    """The models and the clinical table suit the profiles. It comes before `Ready`."""

    kind: Literal["checked"] = "checked"


class Ready(BaseModel):
    kind: Literal["ready"] = "ready"


class Step(BaseModel):
    kind: Literal["step"] = "step"
    stage: str
    done: int
    total: int
    at: float


class Finished(BaseModel):
    kind: Literal["finished"] = "finished"
    uid: str
    partial: bool
    objects: list[dict[str, str]]


class Stopped(BaseModel):
    """No result. Only "crashed" counts against the series; "later" is a fault of the machine or the node."""

    kind: Literal["skipped", "refused", "incomplete", "later", "crashed"]
    reason: str
    trace: str = ""
    was_killed: bool = False
    """By a signal from outside, which says nothing about the series."""

    @classmethod
    def by_bug(cls, error: Exception) -> Self:
        reason = f"The analysis raised {type(error).__name__}; the log has the trace."
        return cls(kind="crashed", reason=reason, trace=trace_of(error))


class Made(BaseModel):
    """What an attempt came to. Its files are in the attempt's folder until the node records it."""

    outcome: Finished | Stopped
    notice: Finished | None = None
    history: list[str] = []
    began_at: float = 0
    stages: dict[str, tuple[float, float]] = {}
    """When each began and ended, by the same clock as `began_at`."""


REQUEST: TypeAdapter[Request | NoticeRequest] = TypeAdapter(
    Annotated[Request | NoticeRequest, Field(discriminator="kind")]
)
Reply = Checked | Ready | Step | Finished | Stopped
REPLY: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])

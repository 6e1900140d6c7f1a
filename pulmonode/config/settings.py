"""The node's settings file."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from pulmonode.config.analysis import AnalysisSettings
from pulmonode.config.database import DatabaseSettings
from pulmonode.config.destinations import AnyDestination, DeliverySettings
from pulmonode.config.listener import ListenerSettings, Sender
from pulmonode.config.objects import DEFAULT_OPTIONS, ObjectOptions
from pulmonode.config.paths import Location
from pulmonode.config.profile import load_profile
from pulmonode.config.retention import RetentionSettings
from pulmonode.config.retrieval import RetrievalSettings
from pulmonode.config.rules import Rule
from pulmonode.config.schema import read_yaml, validate
from pulmonode.config.scores import ClinicalSettings, Models, Scoring
from pulmonode.config.series import SeriesSettings
from pulmonode.config.status import StatusSettings
from pulmonode.config.values import ProfileName, Text, Values
from pulmonode.errors import SettingsError

if TYPE_CHECKING:
    from pulmonode.config.profile import Profile

TEMPLATE = Path(__file__).with_name("template.yaml")


class Settings(Values):
    listener: ListenerSettings = ListenerSettings()
    """What scanners and the PACS send to."""
    senders: tuple[Sender, ...] = ()
    """Who may connect. With none, any AE title on this machine may, and nobody else. Once one is listed,
    callers on this machine must be listed too."""
    destinations: dict[Text, AnyDestination] = Field(min_length=1)
    """Where results go, by names of your choice."""
    data_dir: Location = Field(default=Path("data"), validate_default=True)
    """Received images, results and the job table."""
    database: DatabaseSettings | None = None
    """PostgreSQL, which [workers](scale.md) need. Without it, the job table is SQLite in the data folder."""
    profile: ProfileName = "default"
    """What is measured when no rule says otherwise: a shipped profile, or the path of a profile's file."""
    models: Models = ()
    """[Trained models](scores.md#trained-models), whose scores are added under every profile."""
    clinical: ClinicalSettings | None = None
    """A table of clinical values, for the scores that need them."""
    rules: tuple[Rule, ...] = ()
    """[Routing rules](routing.md)."""
    series: SeriesSettings = SeriesSettings()
    """When a series counts as having arrived."""
    analysis: AnalysisSettings = AnalysisSettings()
    """The limits of one analysis."""
    delivery: DeliverySettings = DeliverySettings()
    """How [delivery](delivery.md) is tried again."""
    retrieval: RetrievalSettings = RetrievalSettings()
    """[Pulling studies](retrieval.md) from a PACS."""
    retention: RetentionSettings = RetentionSettings()
    """[How long things are kept](retention.md)."""
    status: StatusSettings = StatusSettings()
    """The [status page](status.md), and [/health and /metrics](monitoring.md)."""
    log_format: Literal["text", "json"] = "text"
    """With `json`, each line of the [log](monitoring.md#the-log) is a JSON object."""
    trial: bool = False
    """Hold every result for review. Nothing is sent until `pulmonode jobs release` lets it go."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_blocks(cls, content: dict[str, object]) -> dict[str, object]:
        """A block whose lines are all commented out reads as null."""
        return {key: value for key, value in content.items() if value is not None}

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if self.listener.host and not self.listener.host.is_loopback and not self.senders:
            raise ValueError("listener.host: list the allowed `senders` before opening the node to a network")
        if self.analysis.only_workers and not self.database:
            raise ValueError("analysis.only_workers: workers need PostgreSQL. Name it under `database`.")
        for index, rule in enumerate(self.rules):
            for name in rule.destinations or ():
                if name not in self.destinations:
                    raise ValueError(
                        f"rules.{index}.destinations: there is no destination '{name}'. "
                        f"Give one of {', '.join(self.destinations)}."
                    )
        self.retrieval.check(self.destinations, self.called_titles)
        return self

    @property
    def listen_address(self) -> tuple[str, int]:
        return str(self.listener.host or ("0.0.0.0" if self.senders else "127.0.0.1")), self.listener.port

    @property
    def called_titles(self) -> set[str]:
        return {self.listener.ae_title, *(title for rule in self.rules for title in rule.called or ())}

    @property
    def profiles(self) -> list[str]:
        """Every profile that a series can get."""
        return list(dict.fromkeys([self.profile, *(rule.profile for rule in self.rules if rule.profile)]))

    @property
    def scoring(self) -> Scoring:
        return Scoring(models=self.models, clinical=self.clinical)

    def options_of(self, destination: str) -> ObjectOptions:
        """A job may name a destination that has left the settings. Its objects are then seen to fail."""
        return self.destinations.get(destination, DEFAULT_OPTIONS)

    def load_profiles(self) -> list["Profile"]:
        """Every profile that a series can get, with the models and the clinical table named here."""
        return [load_profile(name).with_scoring(self.scoring) for name in self.profiles]


def load_settings(path: Path) -> Settings:
    if not path.exists():
        raise SettingsError(f"There is no file {path}. Write one with `pulmonode init`, or give --config.")
    settings = validate(Settings, read_yaml(path), source=path, context={"folder": path.parent})
    users = settings.status.users or path.absolute().with_suffix(".users")
    return settings.model_copy(update={"status": settings.status.model_copy(update={"users": users})})

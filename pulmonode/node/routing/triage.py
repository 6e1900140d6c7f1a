"""A first look at a series that has arrived: is it CT, whose is it, how is it routed, and how does it rank?

It runs inside the sweep, so it reads a sample of the headers. It reads all only where they disagree.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import UID

from pulmonode.config.settings import Settings
from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.dicom_io.headers import frame_count, number, read_file, text
from pulmonode.dicom_io.identity import CT_SOP_CLASSES, is_own_result
from pulmonode.dicom_io.limits import MAX_SLICES
from pulmonode.dicom_io.patients import key_of, moment_of
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.node.routing.copies import Identity, Sorted, sort_out, spread
from pulmonode.node.routing.ranking import Rank, is_axial, kernel_of, rank
from pulmonode.node.routing.rules import Route, route
from pulmonode.tables.columns import has_role

LONGEST_NAME = 200
SAMPLED_HEADERS = 12
SEARCHED_HEADERS = 64
"""How many are searched for a CT slice among localizers and screen captures."""


@dataclass(frozen=True, kw_only=True)
class Triage:
    outcome: Route | UnfitInput
    images: Sorted
    identity: Identity | None = None
    contest: str = ""
    """Of a study's series with the same contest, one gives a result."""
    rank: Rank = field(default_factory=list)
    facts: Mapping[str, str] = field(default_factory=dict)
    """What an admin would search the job by, and what finds its history, by the job's column."""

    @property
    def identity_key(self) -> str:
        return self.identity.key if self.identity else ""


class Triager:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._roles = dict(zip(settings.profiles, map(_roles, _model_folders(settings)), strict=True))

    def __call__(
        self, stored_at: Mapping[Path, float], *, sender: str, called: str, mending: Collection[Path] = ()
    ) -> Triage:
        """`stored_at` has the time at which each file last came. For `mending`, see `sort_out`."""
        images = Sorted(sorted(stored_at))
        try:
            if not stored_at:
                raise NothingToAnalyse("No image was stored, and the sender was not told otherwise.")
            with unfit_if_damaged("A header"):
                # By name, so that the same files give the same sample in whatever order they came.
                sample = _sample(images.files)
                disagree = len({*map(Identity.of, sample), *_newest_identity(stored_at)}) > 1
                if _is_ct(sample[0]) and (disagree or mending) and len(stored_at) <= 2 * MAX_SLICES:
                    images = sort_out(stored_at, mending)
                    sample = _sample(images.files)
                return self._judge(_typical(sample), images, sender, called)
        except UnfitInput as cause:
            return Triage(outcome=cause, images=images)
        except OSError as error:
            unreadable = UnfitInput(f"An image cannot be read from the disk: {error.strerror}.")
            return Triage(outcome=unreadable, images=images)

    def _judge(self, header: Dataset, images: Sorted, sender: str, called: str) -> Triage:
        try:
            _require_slices(header)
            if images.conflict:
                raise UnfitInput(images.conflict)
            chosen = route(header, self._settings, sender=sender, called=called)
        except UnfitInput as cause:
            return Triage(outcome=cause, images=images, identity=Identity.of(header), facts=_facts(header))
        suits_model = True
        if chosen.choice == "best" and (patterns := self._roles[chosen.profile]):
            # What has no role stands in for the first, so that a study with none still gets a result.
            own = [pattern for pattern in patterns if has_role(pattern, kernel_of(header))]
            chosen, suits_model = replace(chosen, choice=f"kernel {(own or patterns)[0]}"), bool(own)
        among = text(header, "SeriesInstanceUID") if chosen.choice == "all" else ""
        slices = len(images.files) * frame_count(header)
        return Triage(
            outcome=chosen,
            images=images,
            identity=Identity.of(header),
            contest=json.dumps([chosen.profile, sorted(chosen.destinations), chosen.choice, among]),
            rank=rank(header, slices, suits_model=suits_model),
            facts=_facts(header),
        )


def _model_folders(settings: Settings) -> Iterator[list[Path]]:
    return ([model.folder for model in profile.models] for profile in settings.load_profiles())


def _roles(models: Sequence[Path]) -> list[str]:
    """The kernel patterns of the models that take several reconstructions. Loading a model is the child's."""
    patterns: set[str] = set()
    for model in models:
        with suppress(OSError, ValueError, KeyError):
            card = (model if model.is_dir() else model.parent) / "model.json"
            patterns.update(json.loads(card.read_bytes())["roles"].values())
    return sorted(patterns)


def _sample(files: Sequence[Path]) -> list[Dataset]:
    """Headers of CT slices if there are any, since a series may also hold a localizer or a dose screen."""
    others: list[Dataset] = []
    damage = []
    for count in (SAMPLED_HEADERS, SEARCHED_HEADERS):
        headers: list[Dataset] = []
        for path in spread(files, count):
            try:
                with unfit_if_damaged("A header"):
                    header = read_file(path, only=[])
                    Identity.of(header)
                    (headers if _is_ct(header) and not _is_localizer(header) else others).append(header)
            except UnfitInput as cause:
                damage.append(cause)
        if headers:
            return headers
        if len(files) <= count or (others and is_own_result(others[0])):
            break
    if not others:
        raise damage[0]
    return [max(others, key=_is_ct)]


def _newest_identity(stored_at: Mapping[Path, float]) -> list[Identity]:
    """A correction that has only begun is too few images for the sample to meet."""
    with suppress(UnfitInput), unfit_if_damaged("A header"):
        return [Identity.of(read_file(max(stored_at, key=stored_at.__getitem__), only=[]))]
    return []


def _typical(sample: Sequence[Dataset]) -> Dataset:
    """An axial slice before a reformat, and otherwise the first by number, in whatever order they came."""
    return min(
        sample,
        key=lambda header: (
            not is_axial(header),
            text(header, "ImageType").startswith("DERIVED"),
            number(header, "InstanceNumber") or 0,
        ),
    )


def _sop_class(header: Dataset) -> UID:
    return UID(text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID"))


def _is_ct(header: Dataset) -> bool:
    return _sop_class(header) in CT_SOP_CLASSES


def _is_localizer(header: Dataset) -> bool:
    return "LOCALIZER" in text(header, "ImageType").upper()


def _require_slices(header: Dataset) -> None:
    if is_own_result(header):
        raise NothingToAnalyse("This is one of our own results, routed back to us.")
    if not _is_ct(header):
        sop_class = _sop_class(header)
        name = sop_class.name if sop_class.keyword else "a private class"
        raise NothingToAnalyse(f"This is not CT but {name}.")
    if _is_localizer(header):
        raise NothingToAnalyse("This is a localizer, not a CT volume.")


def _facts(header: Dataset) -> dict[str, str]:
    moment = moment_of(text(header, "StudyDate"), text(header, "StudyTime"))
    return {
        "patient_id": text(header, "PatientID"),
        "patient_name": text(header, "PatientName")[:LONGEST_NAME],
        "accession_number": text(header, "AccessionNumber"),
        "description": text(header, "SeriesDescription"),
        "patient_key": key_of(header),
        "issuer": text(header, "IssuerOfPatientID"),
        "studied_at": moment.start.isoformat() if moment else "",
    }

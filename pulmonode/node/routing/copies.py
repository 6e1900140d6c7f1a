"""Which of the files stored under one series UID are the series, when some of them contradict others.

Nothing is decoded here: this runs in the node's own process, which a codec must not be able to crash.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydicom import Dataset, dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.dicom_io.headers import frame_plane, number, read_file, text
from pulmonode.dicom_io.identity import CT_SOP_CLASSES
from pulmonode.errors import UnfitInput

COMPARED_IMAGES = 8
COMPARED_BYTES = 1 << 20

_PATIENT = ("PatientID", "PatientName", "PatientBirthDate")
_PIXEL_MEANING = ("Rows", "BitsStored", "PixelRepresentation", "RescaleSlope", "RescaleIntercept")

Item = TypeVar("Item")


@dataclass(frozen=True)
class Identity:
    patient: tuple[str, ...]
    sex: str
    study_uid: str

    @classmethod
    def of(cls, header: Dataset) -> "Identity":
        patient = tuple(text(header, keyword).rstrip("^= ") for keyword in _PATIENT)
        return cls(patient, text(header, "PatientSex"), text(header, "StudyInstanceUID"))

    @property
    def key(self) -> str:
        return hashlib.sha256(ascii([*self.patient, self.sex, self.study_uid]).encode()).hexdigest()


@dataclass(frozen=True)
class _Image:
    path: Path
    stored_at: float
    identity: Identity
    uid: str
    place: tuple[float, ...] | str
    """Its position, or its UID if it has none."""
    acquisition: float | None
    encoding: tuple[str, ...] | None
    """Equal for images whose bytes can be compared."""


@dataclass(frozen=True)
class Sorted:
    files: list[Path]
    corrected: frozenset[str] = frozenset()
    """The keys of the identities that these images had by mistake."""
    conflict: str = ""
    doubted: bool = False
    """Some images have come again as another patient's, but not all."""


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count`, each from the middle of an equal share: a scan's ends say the least about it."""
    if len(items) <= count:
        return list(items)
    return [items[len(items) * (2 * step + 1) // (2 * count)] for step in range(count)]


def sort_out(stored_at: Mapping[Path, float], mending: Collection[Path]) -> Sorted:
    """Read every header, and set aside what a correction or a clean copy has taken the place of.

    `mending` are the files that were sent after the series had been refused.
    """
    files = sorted(stored_at, key=stored_at.__getitem__)
    damaged: set[Path] = set()
    images = list(_images(stored_at, files, damaged))
    if not images:
        return Sorted(sorted(files))
    identity = images[-1].identity
    own = [image for image in images if image.identity == identity]
    others = [image for image in images if image.identity != identity]
    # A copy that mends a series is all of one patient, and repeats all that the series held of that patient.
    fresh = [image for image in images if image.path in mending]
    is_clean = all(image.identity == identity for image in fresh) and _covers(fresh, own)
    is_correction = _is_correction(own, others)
    strangers = [image for image in others if image.identity.patient != identity.patient]
    doubted = not {image.uid for image in own}.isdisjoint(image.uid for image in strangers)
    if is_clean or is_correction:
        aside = {image.path for image in others}
        if is_clean:
            aside |= ({image.path for image in own} | damaged).difference(mending)
        corrected = frozenset(image.identity.key for image in others if is_correction or doubted)
        return Sorted(sorted(set(files) - aside), corrected)
    if strangers:
        return Sorted(sorted(files), conflict=_conflict("patient"), doubted=doubted)
    moved = any(image.identity.study_uid != identity.study_uid for image in others)
    return Sorted(sorted(files), conflict=_conflict("study") if moved else "")


def _conflict(what: str) -> str:
    return (
        f"The images under this series UID belong to more than one {what}. "
        "Send the right series again, whole and by itself."
    )


def _images(stored_at: Mapping[Path, float], files: Sequence[Path], damaged: set[Path]) -> Iterator[_Image]:
    for path in files:
        try:
            with unfit_if_damaged("A header"):
                header = read_file(path, only=[])
                if header.get("SOPClassUID") in CT_SOP_CLASSES:
                    yield _image(path, stored_at[path], header)
        except UnfitInput:
            damaged.add(path)


def _image(path: Path, stored_at: float, header: Dataset) -> _Image:
    uid = text(header, "SOPInstanceUID")
    place: tuple[float, ...] | str = uid
    with suppress(UnfitInput):
        place = tuple(frame_plane(header, 0)[0].round(1).tolist())
    is_plain = header.file_meta.TransferSyntaxUID in (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
    encoding = tuple(str(number(header, keyword)) for keyword in _PIXEL_MEANING) if is_plain else None
    acquisition = number(header, "AcquisitionNumber")
    return _Image(path, stored_at, Identity.of(header), uid, place, acquisition, encoding)


def _covers(new: Sequence[_Image], old: Sequence[_Image]) -> bool:
    """Whether every old image has a new one in its place. A UID counts unless several positions share it."""
    places = {(image.place, image.acquisition) for image in new}
    uids = {image.uid for image in new}
    if len({image.uid for image in old}) < len({image.place for image in old}):
        uids = set()
    return all((image.place, image.acquisition) in places or image.uid in uids for image in old)


def _is_correction(own: Sequence[_Image], others: Sequence[_Image]) -> bool:
    """The same scan again, whole, and afterwards, with other details of the patient."""
    if not others:
        return False
    first, last_other = min(image.stored_at for image in own), max(image.stored_at for image in others)
    if last_other > first or last_other == max(image.stored_at for image in own):
        return False
    new = own[0].identity
    if any((image.identity.patient, image.identity.sex) == (new.patient, new.sex) for image in others):
        return False
    return _repeats(own, others)


def is_same_scan(new: Mapping[Path, float], old: Mapping[Path, float]) -> bool:
    """Whether the new files repeat a sample of the old, whatever their UIDs and their patient."""
    sample = list(_images(old, spread(sorted(old), COMPARED_IMAGES), set()))
    return bool(sample) and _repeats(list(_images(new, sorted(new), set())), sample)


def _repeats(own: Sequence[_Image], others: Sequence[_Image]) -> bool:
    twins = {(image.place, image.acquisition): image for image in own}
    if not all((image.place, image.acquisition) in twins for image in others):
        return False
    pairs = [(image, twins[image.place, image.acquisition]) for image in others]
    comparable = [(old, new) for old, new in pairs if old.encoding and old.encoding == new.encoding]
    return all(_pixels(old.path) == _pixels(new.path) for old, new in spread(comparable, COMPARED_IMAGES))


def _pixels(path: Path) -> bytes:
    """The start of an uncompressed image's Pixel Data."""
    with path.open("rb") as stream:
        implicit, _ = dcmread(stream, stop_before_pixels=True, specific_tags=["Rows"]).original_encoding
        length = int.from_bytes(stream.read(8 if implicit else 12)[-4:], "little")
        return stream.read(min(length, COMPARED_BYTES))

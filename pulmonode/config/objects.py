"""The kinds of DICOM object in a result, and the forms in which a destination may ask for them."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from pulmonode.config.values import OneOrMore, Values

ObjectKind = Literal[
    "anatomy_seg",
    "opacities_seg",
    "anatomy_sr",
    "opacities_sr",
    "summary_sr",
    "pictures",
    "summary_pdf",
    "overlays",
    "not_analysed",
]
KINDS: tuple[ObjectKind, ...] = get_args(ObjectKind)
"""In sending order: an SR refers to its SEG, so the SEG goes first."""

DEFAULT_KINDS = tuple(kind for kind in KINDS if kind not in ("summary_pdf", "overlays"))

_STORAGE = "1.2.840.10008.5.1.4.1.1"
"""The root of the storage SOP classes (PS3.4 B.5)."""
_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class ObjectOptions(Values):
    """What one destination gets."""

    objects: OneOrMore[Annotated[ObjectKind, _ANY_CASE]] = DEFAULT_KINDS
    """The kinds of [result](results.md) that it gets. There are also `summary_pdf` and `overlays`. Only what
    some destination asks for is made."""
    seg_type: Annotated[Literal["binary", "labelmap"], _ANY_CASE] = "binary"
    """Or `labelmap`, a newer SOP class that not every archive takes."""
    empty_frames: bool = False
    """Whether a SEG has a frame on every source slice, as some older viewers need."""
    sr_title: Annotated[Literal["private", "standard"], _ANY_CASE] = "private"
    """Or `standard`, which is DCM 126000. OHIF takes that for its own annotations, and shows an error."""

    def variant(self, kind: str) -> str:
        """The kind, and each option that shapes it and is not at its default: "anatomy_seg+labelmap".

        It names the object's files and seeds its UIDs. A segment's SR changes with the SEG it refers to.
        """
        of_segments = kind.startswith(("anatomy_", "opacities_"))
        marks = {
            "labelmap": of_segments and self.seg_type == "labelmap",
            "empty_frames": of_segments and self.empty_frames,
            "standard_title": kind.endswith("_sr") and self.sr_title == "standard",
        }
        return "+".join([kind, *(mark for mark, applies in marks.items() if applies)])

    def sop_class_uid(self, kind: str) -> str:
        if kind.endswith("_seg"):
            last = "66.7" if self.seg_type == "labelmap" else "66.4"
        else:
            last = "88.33" if kind.endswith("_sr") else "104.1" if kind == "summary_pdf" else "7"
        return f"{_STORAGE}.{last}"

    def takes_file(self, name: str) -> bool:
        """Whether a result's file, "<variant>.dcm" or "<variant>.<number>.dcm", is for this destination."""
        return name.partition(".")[0] in map(self.variant, self.objects)


DEFAULT_OPTIONS = ObjectOptions()

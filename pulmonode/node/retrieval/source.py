"""The archive that is asked, and the two ways in which asking can fail.

TryLater is the source's trouble, which no study is blamed for. Neither kind quotes the source, whose
comments may name a patient.
"""

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement

from pulmonode.config.settings import Settings
from pulmonode.node.wire.calling import Caller


class Refused(Exception):
    """The source did not do this one thing. The text follows "The source"."""


class Source:
    def __init__(self, settings: Settings) -> None:
        self.peer = settings.retrieval.peer(settings.destinations)
        self.our_title = settings.listener.ae_title
        self.caller = Caller(self.our_title, self.peer, timeout_seconds=settings.retrieval.timeout_seconds)

    def ask_admin(self, service: str) -> str:
        return f"Is our AE title, {self.our_title}, registered there, and allowed {service}?"


def identifier(level: str, **keys: str | None) -> Dataset:
    dataset = Dataset()
    if not all(value.isascii() for value in keys.values() if value):
        dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        # Real accession numbers and UIDs break the standard's rules, and a warning would quote them.
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return dataset


def sentence(trouble: Exception) -> str:
    text = f"The source {trouble}"
    if "rejected the association" in text:
        text += ". Is our AE title registered there, and is its own spelled right?"
    return text if text.endswith((".", "?")) else f"{text}."

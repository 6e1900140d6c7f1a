"""C-FIND in the Study Root model, at archives that cap, repeat and ignore."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from pydicom import Dataset
from pydicom.uid import UID, generate_uid
from pynetdicom import build_context
from pynetdicom.association import Association

from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.dicom_io.headers import text
from pulmonode.errors import TryLater, UnfitInput
from pulmonode.node.retrieval.query import Query, Study, count_in, flaw_of
from pulmonode.node.retrieval.source import Refused, Source, identifier
from pulmonode.node.wire import protocol
from pulmonode.tables.ids import loose_id

FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
MAX_ANSWERS, MAX_QUERIES = 20_000, 1000
"""To one query, and for one search."""
SMALLEST_CAP = 2
PAUSE_SECONDS = 0.1
"""Between two searches."""


@dataclass
class Found:
    studies: dict[str, Study] = field(default_factory=dict)
    doubt: str = ""
    """Why these may not be all that was meant."""


@dataclass
class _Answers:
    datasets: list[Dataset]
    status: int

    @property
    def is_cut(self) -> bool:
        return self.status != protocol.SUCCESS


class _BrokeOff(TryLater):
    """It may be this query's doing, or the source's trouble."""


class Finder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._association: Association | None = None
        self._most = 0
        """The longest answer so far. An archive may cap without a word, but not below that."""
        self._cap = -1
        """The length of an answer that proved to be short."""
        self._budget = itertools.count()

    @property
    def _is_capped(self) -> bool:
        return self._cap == self._most

    @contextmanager
    def connected(self) -> Iterator[None]:
        """For the other methods. A query that is broken off is refused if the source answers another."""
        try:
            with self._associated():
                yield
        except _BrokeOff as cause:
            with self._associated():
                self._ask(_for_nothing())
            raise Refused("broke off this query, or answered it without end, but answers others") from cause

    @contextmanager
    def _associated(self) -> Iterator[None]:
        with self._source.caller.associate([build_context(FIND)]) as self._association:
            if not self._association.accepted_contexts:
                raise TryLater(f"does not offer us C-FIND. {self._source.ask_admin('to query')}")
            yield

    def studies(self, query: Query) -> Found:
        """A study that the query names is found whatever it holds. Otherwise, those that may hold CT."""
        if query.names_study:
            return self._named(query)
        self._budget = itertools.count()
        found = Found()
        with suppress(Refused):
            found = self._all(query, "CT")
        if not found.studies:
            # Some archives have the attribute but never fill it, so that nothing matches.
            found = self._all(query, "")
        return Found({uid: study for uid, study in found.studies.items() if study.may_have_ct}, found.doubt)

    def ct_series(self, study: Study, *, count: bool = True) -> dict[str, int] | None:
        """How many instances each has, or 0 if that is unknown. None if the source will not list them all."""
        keys = {"SeriesInstanceUID": "", "Modality": "", "NumberOfSeriesRelatedInstances": None}
        answers = self._ask(identifier("SERIES", StudyInstanceUID=study.uid, **keys))
        if answers.is_cut or self._fills_cap(answers):
            answers = self._ask(identifier("SERIES", StudyInstanceUID=study.uid, **keys | {"Modality": "CT"}))
        if answers.is_cut and not answers.datasets and answers.status >> 8 == 0xA7:
            raise Refused(f"would not list the series (status {answers.status:04X})")
        own = [each for each in answers.datasets if text(each, "StudyInstanceUID") in ("", study.uid)]
        if answers.is_cut or not own or self._fills_cap(answers):
            return None
        series = {
            text(each, "SeriesInstanceUID"): count_in(each, "NumberOfSeriesRelatedInstances")
            for each in own
            if text(each, "Modality").upper() in ("", "CT")
        }
        if any(map(flaw_of, series)):
            return None
        return {uid: size or (self._count(study, uid) if count else 0) for uid, size in series.items()}

    def _fills_cap(self, answers: _Answers) -> bool:
        return self._is_capped and len(answers.datasets) == self._cap

    def _count(self, study: Study, series_uid: str) -> int:
        keys = {"StudyInstanceUID": study.uid, "SeriesInstanceUID": series_uid, "SOPInstanceUID": ""}
        answers = self._ask(identifier("IMAGE", **keys))
        own = [each for each in answers.datasets if text(each, "SeriesInstanceUID") in ("", series_uid)]
        return (
            0
            if answers.is_cut or self._fills_cap(answers)
            else len({text(each, "SOPInstanceUID") for each in own})
        )

    def _named(self, query: Query) -> Found:
        studies, answers = self._ask_studies(query, "")
        if not studies and answers.is_cut:
            raise Refused(f"did not finish the query (status {answers.status:04X})")
        if not studies and answers.datasets:
            return Found(doubt="The source answered only with other studies. It may not search by this key.")
        if query.patient_id and studies:
            meant = loose_id(query.patient_id)
            own = {uid: study for uid, study in studies.items() if loose_id(study.patient_id) == meant}
            return Found(own, "" if own else "The source has it under another patient ID than the list.")
        if len({study.patient_id for study in studies.values()}) > 1:
            return Found(doubt="The source has it for several patients. Give a list with a PatientID column.")
        return Found(studies)

    def _all(self, query: Query, modality: str) -> Found:
        """Narrow the query for as long as its answer may have been capped."""
        studies, answers = self._ask_studies(query, modality)
        size, halves = len(answers.datasets), query.halves()
        if answers.is_cut and not size and (answers.status >> 8 != 0xA7 or _is_narrow(query)):
            raise Refused(f"refused the query (status {answers.status:04X})")
        self._most = max(self._most, size)
        if not answers.is_cut and size < max(self._most, SMALLEST_CAP):
            return Found(studies)
        if not halves or next(self._budget) > MAX_QUERIES or _is_ignored(query, answers):
            is_short = answers.is_cut or self._is_capped
            return Found(studies, "The source caps its answers, so there may be more." if is_short else "")
        parts = [self._all(half, modality) for half in halves]
        more = {uid: study for part in parts for uid, study in part.studies.items()}
        if size == self._most and not more.keys() <= studies.keys():
            self._cap = size
        return Found(studies | more, max(part.doubt for part in parts))

    def _ask_studies(self, query: Query, modality: str) -> tuple[dict[str, Study], _Answers]:
        answers = self._ask(identifier("STUDY", **query.keys(), ModalitiesInStudy=modality))
        return {
            study.uid: study for study in map(Study.of, answers.datasets) if query.matches(study)
        }, answers

    def _ask(self, request: Dataset) -> _Answers:
        """Raises TryLater if it fails as every query would, as at an archive whose database is down."""
        answers = self._exchange(request)
        may_be_down = answers.status >> 12 == 0xC or answers.status >> 8 in (0xA7, 0x01, 0x02)
        if may_be_down and not answers.datasets and self._exchange(_for_nothing()).status == answers.status:
            raise TryLater(
                f"fails every query (status {answers.status:04X}). {self._source.ask_admin('to query')}"
            )
        return answers

    def _exchange(self, request: Dataset) -> _Answers:
        assert self._association
        datasets: list[Dataset] = []
        damaged = False
        # pynetdicom raises this when the association has just ended.
        with suppress(RuntimeError):
            for status, answer in self._association.send_c_find(request, FIND):
                if "Status" in status and status.Status not in protocol.PENDING and status.Status != 0xB001:
                    return _Answers(datasets, protocol.CANNOT_UNDERSTAND if damaged else status.Status)
                if answer is not None and _is_readable(answer):
                    datasets.append(answer)
                else:
                    damaged = True
                if len(datasets) > MAX_ANSWERS:
                    self._source.caller.hang_up()
                    raise _BrokeOff(
                        f"gave more than {MAX_ANSWERS} answers to a query, so it ignores our keys"
                    )
        raise _BrokeOff(f"broke off a query. {self._source.ask_admin('to query')}")


def _for_nothing() -> Dataset:
    """A query that any archive in working order answers, and at once."""
    return identifier("STUDY", StudyInstanceUID=generate_uid())


def _is_readable(answer: Dataset) -> bool:
    with suppress(UnfitInput), unfit_if_damaged("An answer"):
        Study.of(answer)
        return True
    return False


def _is_narrow(query: Query) -> bool:
    """The status "out of resources" can mean too many matches, but not of one minute."""
    return query.to_second - query.from_second < 60


def _is_ignored(query: Query, answers: _Answers) -> bool:
    """Whether all the answers lie outside the days or times asked for, so that narrowing cannot help."""
    start, _, end = str(query.keys()["StudyTime"]).partition("-")

    def is_within(answer: Dataset) -> bool:
        time = text(answer, "StudyTime").replace(":", "")[:6].ljust(6, "0")
        return start <= time <= (end or "3") and query.first <= Study.of(answer).day <= (query.last or "9")

    return bool(answers.datasets) and not any(map(is_within, answers.datasets))

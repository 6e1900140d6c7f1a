"""The conformance statement's tables, against a listener, a sender and the objects that are written."""

import hashlib
import re
from pathlib import Path

import pydicom
import pytest
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, build_context

from pulmonode.config.listener import ListenerSettings
from pulmonode.config.objects import KINDS, ObjectOptions
from pulmonode.config.settings import Settings
from pulmonode.dicom_io.concepts import MEANINGS, PRIVATE_SCHEME
from pulmonode.dicom_io.identity import CT_SOP_CLASSES
from pulmonode.dicom_io.results import write_not_analysed, write_result
from pulmonode.findings import Measurement
from pulmonode.node.delivery.sender import Sender
from pulmonode.node.receiving import listener
from pulmonode.node.wire import protocol
from tests.dicom_io.scans import threshold_findings
from tests.peers import Receiver, free_port

PAGE = (Path(__file__).parents[2] / "docs/conformance.md").read_text()
CT = CT_SOP_CLASSES[0]
NOT_MEASURED = ("summary_report", "segment_report", "notice", "warning", "opacity")


def table(heading):
    """The rows of the table whose first column has this heading."""
    body = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)[1]
    return [[cell.strip().replace("`", "") for cell in row.split("|")[1:-1]] for row in body.splitlines()]


def uids(heading):
    return [uid for _, uid in table(heading)]


@pytest.fixture
def archive():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def settings(archive):
    return Settings(listener={"port": free_port()}, destinations={"pacs": archive.destination})


@pytest.fixture(scope="module")
def written(clean, small_files, tmp_path_factory):
    """Every kind of object with its kind, from findings that have every documented concept."""
    concepts = [key for key, _, _ in table("Key") if key not in NOT_MEASURED]
    extra = [
        Measurement(concept, 1.0, "1", "opacities")
        for concept in (*concepts, "mean_attenuation", "original_glcm_Contrast")
    ]
    findings = threshold_findings(clean.volume, *extra, warnings=("Take care.",))
    wanted = [ObjectOptions(objects=KINDS), ObjectOptions(seg_type="labelmap")]
    result = write_result(clean, findings, tmp_path_factory.mktemp("result"), wanted)
    _, refusal = write_not_analysed(small_files, "A reason.", tmp_path_factory.mktemp("refusal"))
    return [(each.kind, pydicom.dcmread(each.path)) for each in (*result.objects, *refusal)]


def test_the_listener_negotiates_as_stated(settings):
    syntaxes = {*ALL_TRANSFER_SYNTAXES, *uids("Accepted transfer syntax")}
    with listener.listening(settings, arrivals=None):
        contexts = [build_context(CT, syntax) for syntax in syntaxes]
        association = AE().associate("127.0.0.1", settings.listener.port, contexts, "PULMONODE")
        accepted = {context.transfer_syntax[0] for context in association.accepted_contexts}
        node = association.acceptor
        association.release()
    assert accepted == set(uids("Accepted transfer syntax"))
    assert uids("Analysed SOP class") == list(CT_SOP_CLASSES)
    defaults, stated = ListenerSettings(), dict(table("Parameter"))
    assert node.implementation_class_uid.startswith(stated.pop("Implementation class UID starts with"))
    assert node.implementation_version_name.startswith(stated.pop("Implementation version name starts with"))
    actual = (
        *(defaults.ae_title, defaults.port, node.primitive.application_context_name),
        *(node.maximum_length, defaults.max_associations, int(defaults.idle_seconds)),
    )
    assert list(stated.values()) == list(map(str, actual))
    assert [int(code, 16) for code in uids("Status answered")] == [
        *(protocol.SUCCESS, protocol.OUT_OF_RESOURCES, protocol.DOES_NOT_MATCH, protocol.CANNOT_UNDERSTAND),
        protocol.OVER_LIMIT,
    ]


def test_the_sender_proposes_as_stated(settings, archive, written):
    proposed = []

    def answer(event):
        proposed.extend(context.transfer_syntax for context in event.assoc.requestor.requested_contexts)
        return protocol.SUCCESS

    archive.answer = answer
    _, sent = written[0]
    with Sender(settings, settings.destinations["pacs"]).link([sent.SOPClassUID]) as link:
        link.store(Path(sent.filename), sent.SOPClassUID)
    assert proposed == [[uid] for uid in uids("Proposed transfer syntax")]


def test_the_objects_are_as_stated(written):
    stated = {
        (kind, uid, modality) for kinds, _, uid, modality in table("Kind") for kind in kinds.split(", ")
    }
    assert {(kind, each.SOPClassUID, each.Modality) for kind, each in written} == stated
    assert {kind for kind, _ in written} == set(KINDS)
    values = dict(table("Attribute"))
    for _, dataset in written:
        assert {keyword: dataset.get(keyword) for keyword in values} == values
        assert dataset.SOPInstanceUID.startswith("2.25.")
        assert not dataset.file_meta.TransferSyntaxUID.is_compressed
        assert not any(element.is_private for element in dataset.iterall())


def test_the_codes_are_as_stated(written):
    codes = {
        (item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning)
        for _, dataset in written
        for element in dataset.iterall()
        if element.VR == "SQ"
        for item in element.value
        if "CodeValue" in item
    }
    assert {(value, scheme, meaning) for meaning, scheme, value in table("Standard code for")} <= codes
    private = table("Key")
    assert {key for key, _, _ in private} >= set(MEANINGS)
    for key, value, meaning in private:
        assert value == (
            key if len(key) <= 16 else f"{key[:7]}.{hashlib.sha256(key.encode()).hexdigest()[:8]}"
        )
        assert (value, PRIVATE_SCHEME, meaning) in codes

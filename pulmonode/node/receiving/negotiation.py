"""Which presentation contexts the listener accepts.

Every storage class is accepted, since a refusal jams the queue of a PACS that forwards whole studies.
Only CT is ever decoded, so only CT is held to the transfer syntaxes that we can read.
"""

from pydicom import uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from pulmonode.dicom_io.identity import CT_SOP_CLASSES, DECODABLE_SYNTAXES, LOSSY_JPEG_SYNTAXES
from pulmonode.node.wire.protocol import COMMITMENT, VERIFICATION

MAY_BE_LOSSY = {*LOSSY_JPEG_SYNTAXES, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K}


def _proposed(association: Association) -> dict[uid.UID, list[uid.UID]]:
    proposed: dict[uid.UID, list[uid.UID]] = {}
    for context in association.requestor.requested_contexts:
        if context.abstract_syntax:
            proposed.setdefault(context.abstract_syntax, []).extend(context.transfer_syntax)
    return proposed


def _is_unlisted(sop_class: uid.UID) -> bool:
    """A private class, or a storage class that pynetdicom does not know, such as a retired one."""
    return uid_to_service_class(sop_class) is ServiceClass and (
        sop_class.is_private or sop_class.startswith("1.2.840.10008.5.1.4.1.1.")
    )


def is_only_for_reports(association: Association) -> bool:
    """Whether an archive that may not store has come for what it may do."""
    proposed = set(_proposed(association))
    return COMMITMENT in proposed or proposed == {VERIFICATION}


def _report_context() -> PresentationContext:
    """The archive calls, and yet is the SCP (PS3.4 J.3.3.1.2)."""
    context = build_context(COMMITMENT, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    context.scu_role, context.scp_role = False, True
    return context


def supported_contexts(
    association: Association, *, storage: bool, reports: bool
) -> list[PresentationContext]:
    """Built from the proposal, because pynetdicom would deep-copy a full list for every association."""
    contexts = [build_context(VERIFICATION), *([_report_context()] if reports else [])]
    if not storage:
        return contexts
    for sop_class, syntaxes in _proposed(association).items():
        if uid_to_service_class(sop_class) is StorageServiceClass or _is_unlisted(sop_class):
            readable = DECODABLE_SYNTAXES if sop_class in CT_SOP_CLASSES else uid.AllTransferSyntaxes
            usable: list = [syntax for syntax in dict.fromkeys(syntaxes) if syntax in readable]
            # The sender's own order spares it a recoding, but it is never invited to lose detail.
            usable.sort(key=lambda syntax: syntax in MAY_BE_LOSSY)
            contexts.append(build_context(sop_class, usable or [uid.ImplicitVRLittleEndian]))
    return contexts


def storage_syntaxes(association: Association) -> dict[int, uid.UID]:
    """The transfer syntax of each accepted context that images may come in."""
    return {
        context.context_id: context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.context_id and context.abstract_syntax not in (VERIFICATION, COMMITMENT)
    }


def report_syntaxes(association: Association) -> dict[int, uid.UID]:
    return {
        context.context_id: context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.context_id and context.abstract_syntax == COMMITMENT
    }

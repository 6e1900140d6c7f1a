"""Which presentation contexts the listener accepts.

Every storage class is accepted, since a refusal jams the queue of a PACS that forwards whole studies.
Only CT is ever decoded, so only CT is held to the transfer syntaxes that we can read.
"""

from functools import lru_cache

from pydicom import config, uid
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from pulmonode.dicom_io.identity import CT_SOP_CLASSES, DECODABLE_SYNTAXES, LOSSY_JPEG_SYNTAXES
from pulmonode.node.wire.association import Proposal, Request
from pulmonode.node.wire.protocol import CLASS_UNKNOWN, COMMITMENT, SYNTAXES_UNKNOWN, VERIFICATION

MAY_BE_LOSSY = {*LOSSY_JPEG_SYNTAXES, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K}
PLAIN = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)


def is_only_for_reports(request: Request) -> bool:
    """Whether an archive that may not store has come for what it may do."""
    proposed = {proposal.sop_class for proposal in request.contexts.values()}
    return COMMITMENT in proposed or proposed == {VERIFICATION}


def choose(proposal: Proposal, *, storage: bool, reports: bool) -> uid.UID | int:
    """The transfer syntax, or the reason why the context is refused."""
    sop_class = proposal.sop_class
    if sop_class == VERIFICATION or (storage and _is_storage(sop_class)):
        known = tuple(DECODABLE_SYNTAXES if sop_class in CT_SOP_CLASSES else uid.AllTransferSyntaxes)
    elif sop_class == COMMITMENT and reports:
        known = PLAIN
    else:
        return CLASS_UNKNOWN
    usable = [syntax for syntax in proposal.syntaxes if syntax in known]
    # The sender's own order spares it a recoding, but it is never invited to lose detail.
    return uid.UID(min(usable, key=MAY_BE_LOSSY.__contains__)) if usable else SYNTAXES_UNKNOWN


@lru_cache(maxsize=1024)
def _is_storage(sop_class: str) -> bool:
    """Private classes count, and so do those that pynetdicom does not know, such as retired ones."""
    named = uid.UID(sop_class, config.IGNORE)
    service = uid_to_service_class(named)
    is_unlisted = bool(named) and (named.is_private or named.startswith("1.2.840.10008.5.1.4.1.1."))
    return service is StorageServiceClass or (service is ServiceClass and is_unlisted)

"""Numbers from the DICOM standard."""

from pydicom.uid import UID

VERIFICATION = UID("1.2.840.10008.1.1")
COMMITMENT, COMMITMENT_INSTANCE = UID("1.2.840.10008.1.20.1"), UID("1.2.840.10008.1.20.1.1")

# Statuses of C-STORE (PS3.4 B.2.3) and of any service (PS3.7 C.5).
SUCCESS, OUT_OF_RESOURCES, DOES_NOT_MATCH, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xA900, 0xC000
PROCESSING_FAILURE, DUPLICATE_INSTANCE, RESOURCE_LIMITATION = 0x0110, 0x0111, 0x0213
# Ours, from the range of "cannot understand". Senders repeat what gets A7xx, which would jam their queue.
OVER_LIMIT = 0xC001

NOT_AUTHORIZED = 0x0124
# Of C-FIND, C-MOVE and C-GET, while more will follow (PS3.4 C.4).
PENDING = (0xFF00, 0xFF01)

# Types of PDU (PS3.8 9.3).
A_ASSOCIATE_RQ, A_ASSOCIATE_AC, A_ASSOCIATE_RJ, P_DATA, A_RELEASE_RQ, A_RELEASE_RP, A_ABORT = range(1, 8)

# Result, source and reason of A-ASSOCIATE-RJ (PS3.8 9.3.4), and why a context is refused (9.3.3.2).
CALLING_TITLE_UNKNOWN, CALLED_TITLE_UNKNOWN = (1, 1, 3), (1, 1, 7)
VERSION_UNKNOWN, LOCAL_LIMIT_EXCEEDED = (1, 2, 2), (2, 3, 2)
CLASS_UNKNOWN, SYNTAXES_UNKNOWN = 3, 4

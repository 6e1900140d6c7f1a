"""The node without what lies behind its spool, and a caller that sends whatever bytes it is given."""

import socket
import struct
from contextlib import closing, contextmanager
from io import BytesIO

from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pynetdicom import AE, build_context, evt
from pynetdicom.dsutils import decode, encode
from pynetdicom.pdu import A_ASSOCIATE_RJ, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)
from pynetdicom.sop_class import Verification

from pulmonode.config.settings import Settings
from pulmonode.node.admin.history import History
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.listener import listening
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.wire.sockets import guard_answers
from tests.peers import free_port, wait_for

QUIET_SECONDS = 0.2
RELEASE, RELEASED, ABORT = b"\5\0\0\0\0\4\0\0\0\0", 6, 7


def image(*, study="1.1", series="1.1.1", syntax=uid.ExplicitVRLittleEndian, **attributes):
    dataset = Dataset()
    dataset.update({"SOPClassUID": uid.CTImageStorage, "SOPInstanceUID": uid.generate_uid()} | attributes)
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study, series
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


class Front:
    def __init__(self, stack, folder, *, patience_seconds=60, listener=None, data=None, **more):
        self.port, self.data = free_port(), DataFolder(data or folder / "data")
        self.settings = Settings.model_validate(
            {
                "listener": {"port": self.port, "host": "127.0.0.1", **(listener or {})},
                "destinations": {"pacs": {"ae_title": "PACS", "host": "127.0.0.1", "port": free_port()}},
                "series": {"quiet_seconds": QUIET_SECONDS, "patience_seconds": patience_seconds},
            }
            | more
        )
        stack.enter_context(self.data.claim())
        self.database = stack.enter_context(closing(Database(folder / "jobs.sqlite")))
        self.database.migrate()
        self.arrivals = Arrivals(self.settings, self.database, Spool(self.data))
        stack.enter_context(listening(self.settings, self.arrivals))

    @contextmanager
    def association(self, *contexts, sender="SCANNER", called="PULMONODE"):
        contexts = contexts or [build_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)]
        contexts = [*contexts, build_context(Verification)]
        received = []
        handlers = [
            (evt.EVT_CONN_OPEN, guard_answers),
            (evt.EVT_PDU_RECV, lambda event: received.append(event.pdu)),
        ]
        association = AE(sender).associate("127.0.0.1", self.port, contexts, called, evt_handlers=handlers)
        # pynetdicom overlooks a rejection if the node has hung up by the time that it looks.
        association.is_rejected = any(isinstance(each, A_ASSOCIATE_RJ) for each in received)
        yield association
        association.release()

    def send(self, dataset):
        with self.association(
            build_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
        ) as link:
            return link.send_c_store(dataset)

    @property
    def stored(self):
        return sorted(self.data.spool.rglob("*.dcm"))

    @property
    def jobs(self):
        return History(self.data, self.database).newest(100)[::-1]

    def settle(self):
        wait_for(self.arrivals.close_quiet, "a quiet study", 30)
        return self.jobs


def association_request(syntax=uid.ExplicitVRLittleEndian, *, max_pdu=0):
    """CT is context 1, and verification is 3."""
    request, length, identity = (
        A_ASSOCIATE(),
        MaximumLengthNotification(),
        ImplementationClassUIDNotification(),
    )
    length.maximum_length_received, identity.implementation_class_uid = max_pdu, "1.2.3"
    request.application_context_name, request.user_information = "1.2.840.10008.3.1.1.1", [length, identity]
    request.calling_ae_title, request.called_ae_title = "SCANNER", "PULMONODE"
    contexts = [build_context(uid.CTImageStorage, syntax), build_context(Verification)]
    contexts[0].context_id, contexts[1].context_id = 1, 3
    request.presentation_context_definition_list = contexts
    return A_ASSOCIATE_RQ(request).encode()


def command(field=0x0001, *, has_data=True):
    request = Dataset()
    request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = uid.CTImageStorage, "1.2.3"
    request.CommandField, request.MessageID, request.Priority = field, 7, 0
    request.CommandDataSetType = 0 if has_data else 0x0101
    return encode(request, is_implicit_vr=True, is_little_endian=True)


def fragment(content, *, is_command=False, is_last=True, context=1):
    return struct.pack(">LBB", len(content) + 2, context, is_command + 2 * is_last) + content


def p_data(*fragments):
    return struct.pack(">BxL", 4, sum(map(len, fragments))) + b"".join(fragments)


STORE = p_data(fragment(command(), is_command=True))


def encoded(dataset):
    return encode(dataset, is_implicit_vr=False, is_little_endian=True)


def long_element(tag, vr, length):
    """The header alone, in explicit little endian."""
    return struct.pack("<HH2s2xL", tag >> 16, tag & 0xFFFF, vr, length)


class Wire:
    def __init__(self, port, request=None, *, wrap=lambda connection: connection):
        self.socket = wrap(socket.create_connection(("127.0.0.1", port), timeout=60))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream, self.send = self.socket.makefile("rb"), self.socket.sendall
        if request:
            self.send(request)
            assert self.pdu()[0] == 2

    def pdu(self):
        """Its type and body. The type is None once the node has hung up."""
        try:
            kind, length = struct.unpack(">BxL", self._stream.read(6))
        except (struct.error, ConnectionError):
            return None, b""
        return kind, self._stream.read(length)

    def answer(self):
        content, control = b"", 0
        while control != 3:
            kind, body = self.pdu()
            assert kind == 4
            content, control = content + body[6:], body[5]
        return decode(BytesIO(content), is_implicit_vr=True, is_little_endian=True)

    def send_data(self, content, *, is_last=True):
        for start in range(0, len(content) or 1, 1 << 19):
            stop = start + (1 << 19)
            self.send(p_data(fragment(content[start:stop], is_last=is_last and stop >= len(content))))

    def store(self, content):
        self.send(STORE)
        self.send_data(content)
        return self.answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

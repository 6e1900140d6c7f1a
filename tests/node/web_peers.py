"""A scripted HTTP server that stands in for a DICOMweb service and for what is mistaken for one."""

import email
import json
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import pydicom

JSON = "application/dicom+json"


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes

    @property
    def file(self):
        message = email.message_from_bytes(
            f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + self.body
        )
        [part] = message.get_payload()
        return part.get_payload(decode=True)

    @property
    def uid(self):
        return pydicom.dcmread(BytesIO(self.file)).SOPInstanceUID


def report(uid, *, failure=None, warning=None):
    item, whole = pydicom.Dataset(), pydicom.Dataset()
    item.ReferencedSOPInstanceUID = uid
    if warning:
        item.WarningReason = warning
    if failure:
        item.FailureReason, whole.FailedSOPSequence = failure, [item]
    else:
        whole.ReferencedSOPSequence = [item]
    return json.dumps(whole.to_json_dict())


class WebServer:
    """`answer` gives a request's status, headers and body, or None to hang up."""

    def __init__(self, tls=None):
        self.requests = []
        self.answer = lambda request: (200, {"Content-Type": JSON}, report(request.uid))
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                outer.requests.append(request := Request(self.path, dict(self.headers), body))
                if answer := outer.answer(request):
                    status, headers, text = answer
                    with suppress(OSError):
                        self.send_response(status)
                        for name, value in (headers | {"Content-Length": len(text)}).items():
                            self.send_header(name, value)
                        self.end_headers()
                        self.wfile.write(text.encode())

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/dicom-web"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def https_in_front_of(port, context):
    """Ends TLS and passes the bytes on, as a site's proxy does. Gives its address."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", port)) as inner,
            ):
                while True:
                    ready = select.select([outer, inner], [], [])[0][0]
                    if not (piece := ready.recv(1 << 16)):
                        return
                    (inner if ready is outer else outer).sendall(piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_address[1]}"
        server.shutdown()

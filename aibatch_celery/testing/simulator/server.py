"""The two ways to reach the simulator: a socket, and an httpx transport in the same process."""

import contextlib
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Self

import httpx

from .wire import Call, Hangup, Reply

Handle = Callable[[Call, Callable[[float], None]], Reply]


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, host: str, port: int, handle: Handle) -> None:
        super().__init__((host, port), Connection)
        self.handle = handle
        self.stopping = threading.Event()
        self.sockets: set[socket.socket] = set()
        self.url = f"http://{host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), name="simulator", daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own would look the host's name up in DNS.

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise Hangup

    def stop(self) -> None:
        self.stopping.set()
        self.shutdown()
        self.server_close()
        for connection in self.sockets.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        self.server.sockets.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.sockets.discard(self.connection)

    def answer(self) -> None:
        try:
            call = Call(self.command, self.path, dict(self.headers), self.read_body())
            self.write(self.server.handle(call, self.server.sleep))
        except Hangup:
            self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.read_exactly(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.read_line().partition(b";")[0], 16):
            chunks.append(self.read_exactly(size))
            self.read_line()
        while self.read_line().strip():
            pass
        return b"".join(chunks)

    def read_exactly(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise Hangup
        return data

    def read_line(self) -> bytes:
        line = self.rfile.readline(65536)
        if not line.endswith(b"\n"):
            raise Hangup
        return line

    def write(self, reply: Reply) -> None:
        self.send_response_only(reply.status)
        if self.command == "HEAD":
            reply.body, reply.cut_at = reply.read(), 0
        for name, value in _headers(reply).items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(reply.body, bytes):
            self.wfile.write(reply.body[: reply.cut_at])
        else:
            for chunk in filter(None, reply.body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        if reply.cut_at is not None and self.command != "HEAD":
            raise Hangup

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _headers(reply: Reply) -> dict[str, str]:
    if isinstance(reply.body, bytes):
        framing = {"content-length": str(len(reply.body))}
    else:
        framing = {"transfer-encoding": "chunked"}
    return {"content-type": reply.content_type, **framing, **reply.headers}


class Transport(httpx.BaseTransport):
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Copied settings must still lead to the same simulator.

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        def sleep(seconds: float) -> None:
            timeout = request.extensions.get("timeout", {}).get("read") or seconds
            time.sleep(min(seconds, timeout))
            if seconds > timeout:
                raise httpx.ReadTimeout("timed out", request=request)

        body = request.read()
        if int(request.headers.get("content-length", len(body))) != len(body):
            raise httpx.LocalProtocolError("The body does not match its Content-Length.", request=request)
        try:
            reply = self._handle(
                Call(request.method, request.url.raw_path.decode(), request.headers, body), sleep
            )
        except Hangup:
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.") from None
        return httpx.Response(reply.status, headers=_headers(reply), stream=ReplyStream(reply))


class ReplyStream(httpx.SyncByteStream):
    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        body, cut_at = self._reply.body, self._reply.cut_at
        yield from [body[:cut_at]] if isinstance(body, bytes) else body
        if cut_at is not None:
            raise httpx.RemoteProtocolError("peer closed connection without sending complete message body")

"""Small servers that record what reaches them, as JSON lines in FOLDER/seen. Run with FOLDER."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import json
import socket
import socketserver
import ssl
import sys
import threading
import time
import urllib.parse
from pathlib import Path

folder = Path(sys.argv[1])
lock = threading.Lock()


def note(**fields):
    with lock, open(folder / "seen", "a") as seen:
        seen.write(json.dumps(fields) + "\n")


class Api(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if self.path == "/slow":
            time.sleep(0.3)
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status, body=b"", **fields):
        self.send_response(status)
        for name, value in fields.items():
            self.send_header(name, value)
        if status != 101:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, token):
        """Sends the rest of the token only once the client has made a file to say that it saw the start."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in ['{"key":"' + token[:-1], token[-1:] + '"}', ""]:
            self.wfile.write(f"{len(piece):x}\r\n{piece}\r\n".encode())
            while not (folder / "go-on").exists():
                time.sleep(0.01)

    def serve(self):
        body = self.read_body()
        digest = hashlib.sha256(body).hexdigest()
        note(kind="http", line=self.requestline, headers=dict(self.headers), sha256=digest, size=len(body))
        note(kind="session", resumed=getattr(self.connection, "session_reused", None))
        token = self.headers.get("Authorization", "")
        if self.path == "/echo":
            forms = [token, base64.b64encode(token.encode()).decode(), urllib.parse.quote(token, safe="")]
            self.reply(200, "\n".join(forms).encode(), Echo=token)
        elif self.path.startswith("/packed"):
            packs = "gzip" in self.headers.get("Accept-Encoding", "") or self.path == "/packed-anyway"
            fields = {"Content-Encoding": "gzip"} if packs else {}
            self.reply(200, gzip.compress(token.encode()) if packs else token.encode(), **fields)
        elif self.path.startswith("/token?"):
            self.reply(200, json.dumps({"token": "traded"}).encode())
        elif self.path.startswith("/v2/") and token != "Bearer traded":
            self.reply(401, **{"WWW-Authenticate": 'Bearer realm="https://api.test/token"'})
        elif self.path.startswith("/v2/"):
            self.reply(200, json.dumps({"tags": ["latest"]}).encode())
        elif self.path == "/stored":
            self.reply(200, (folder / "stored").read_bytes())
        elif self.path == "/cookie":
            self.reply(200, b"ok\n", **{"Set-Cookie": "route=a1; Secure"})
        elif self.path == "/stream":
            self.stream(token)
        elif self.path == "/redirect":
            self.reply(302, Location="https://other.test/landed")
        elif self.path == "/socket":
            self.reply(101, Connection="Upgrade", Upgrade="websocket")
            line = self.rfile.readline().upper()
            self.wfile.write(bytes([0x81, len(line)]) + line)
            self.close_connection = True
        else:
            self.reply(200, b"ok\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_TRACE = serve

    def log_message(self, *_):
        pass


class Counter(socketserver.StreamRequestHandler):
    """Answers only once the client has closed its half."""

    def handle(self):
        self.wfile.write(b"%d\n" % len(self.rfile.read()))


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)


class Greeter(Echo):
    def handle(self):
        self.request.sendall(b"220 hello\r\n")
        super().handle()


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, address, port, handler, certificate=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), handler)
        self.tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if certificate:
            self.tls.load_cert_chain(folder / f"{certificate}.pem", folder / f"{certificate}.key")
        threading.Thread(target=self.serve_forever, args=(3600,), daemon=True).start()

    def finish_request(self, request, client_address):
        if self.RequestHandlerClass is Api:
            note(kind="tcp", address=self.server_address[0], port=self.server_address[1])
        with contextlib.suppress(OSError):
            request = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with request:
                super().finish_request(request, client_address)


def answer_no_such_name(server):
    while True:
        query, client = server.recvfrom(2048)
        note(kind="dns", query=query.decode("latin-1"))
        server.sendto(query[:2] + b"\x85\x83" + query[4:], client)


for address in ["203.0.113.20", "10.9.0.20", "169.254.7.20", "100.64.0.20", "2001:db8::20", "fd00:9::20"]:
    Server(address, 80, Api)
    Server(address, 443, Api, "server")
Server("203.0.113.20", 8080, Api)
Server("203.0.113.20", 8443, Api, "server")
Server("203.0.113.20", 9443, Api, "stranger")
Server("203.0.113.20", 9444, Api, "client")
Server("203.0.113.20", 7000, Counter)
Server("203.0.113.20", 7001, Echo)
Server("203.0.113.20", 7002, Greeter)
name_server = socket.socket(type=socket.SOCK_DGRAM)
name_server.bind(("203.0.113.20", 53))
threading.Thread(target=answer_no_such_name, args=(name_server,), daemon=True).start()
print("ready", flush=True)
sys.stdin.read()

"""Servers and proxies on loopback that note who calls them, and certificates for them."""

import base64
import ipaddress
import json
import select
import socket
import ssl
import struct
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

THIS_HOST = "0.0.0.0"
"""Linux delivers it over loopback, but to Go's proxy rules it is an address like any other."""

DROP, SILENCE = "drop", "silence"


class Certificate:
    """With no key identifiers or key usage, as in older clusters. Python 3.13's defaults refuse that."""

    def __init__(self, name, issuer=None, hosts=None):
        self.key, self.name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        issuer, now, day = issuer or self, datetime.now(UTC), timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer.name, self.name, self.key.public_key(), serial, now - day, now + day)
        builder = builder.add_extension(x509.BasicConstraints(ca=hosts is None, path_length=None), critical=False)
        if hosts:
            names = [x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
        self.key_pem = self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


ROOT = Certificate("root")
INTERMEDIATE, SIBLING = Certificate("intermediate", ROOT), Certificate("sibling", ROOT)
SERVING = Certificate("api", INTERMEDIATE, ["127.0.0.1", THIS_HOST, "localhost", "api.test"])
CLIENT = Certificate("carol", ROOT, [])


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class _Peer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, handler, tls):
        super().__init__(("127.0.0.1", 0), handler)
        self.port, self.tls = self.server_address[1], tls
        self.seen, self.answers, self.times = [], [], []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream:
            super().finish_request(stream, address)


def serving_tls(directory):
    """For a server on loopback that ROOT vouches for. Its key is written to `directory`."""
    (chain := directory / "serving.pem").write_text(SERVING.pem + INTERMEDIATE.pem + SERVING.key_pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=ROOT.pem)
    tls.load_cert_chain(chain)
    return tls


@contextmanager
def listening(handler, directory=None):
    """With TLS if there is a `directory` for its key."""
    tls = None
    if directory:
        tls = serving_tls(directory)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        tls.verify_mode = ssl.CERT_OPTIONAL
        tls.sni_callback = lambda stream, name, _: setattr(stream, "asked_for", name)
    with _Peer(handler, tls) as peer:
        threading.Thread(target=peer.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield peer
        finally:
            peer.shutdown()


class Api(BaseHTTPRequestHandler):
    """Gives the server's `answers`, each a status with its Retry-After, and then a version that is also a list."""

    def do_GET(self):
        self.server.seen.append(self._caller())
        self.server.times.append(time.monotonic())
        status, retry_after = self.server.answers.pop(0) if self.server.answers else (200, None)
        if status == SILENCE:
            self.rfile.read(1)
        if status in (DROP, SILENCE):
            return
        self.send_response(status)
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(json.dumps({"gitVersion": "v1.34.3", "metadata": {}, "items": []}).encode())

    do_POST = do_GET

    def _caller(self):
        names = {name.lower() for name in self.headers if name.lower().startswith(("authorization", "impersonate"))}
        caller = {name: "|".join(self.headers.get_all(name)) for name in names}
        if self.server.tls and (certificate := self.connection.getpeercert()):
            caller["certificate"] = certificate["subject"][0][0][1]
        if name := getattr(self.connection, "asked_for", None):
            caller["server name"] = name
        if prefix := self.path.partition("/version")[0].partition("/api")[0]:
            caller["prefix"] = prefix
        return caller

    def log_message(self, *args):
        pass


class Proxy(StreamRequestHandler):
    """Speaks CONNECT and SOCKS 5. Whatever host it is asked for, it leads only to loopback."""

    rbufsize = 0

    def handle(self):
        host, port, login, accept, refuse = self._socks() if self.rfile.read(1) == b"\x05" else self._connect()
        self.server.seen.append(f"{login}@{host}" if login else host)
        if self.server.answers:
            self.wfile.write(refuse)
            return
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            self.wfile.write(accept)
            other = {self.connection: upstream, upstream: self.connection}
            while ready := select.select(list(other), [], [], 30)[0]:
                if not (data := ready[0].recv(2**16)):
                    return
                other[ready[0]].sendall(data)

    def _connect(self):
        host, _, port = self.rfile.readline().split()[1].decode().rpartition(":")
        headers = dict(line.decode().strip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n"))
        login = base64.b64decode(headers.get("Proxy-Authorization", "").removeprefix("Basic ")).decode()
        refusal = b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n"
        return host, int(port), login, b"HTTP/1.1 200 OK\r\n\r\n", refusal

    def _socks(self):
        login = ""
        if 2 in self._counted():
            self.wfile.write(b"\x05\x02")
            self.rfile.read(1)
            login = f"{self._counted().decode()}:{self._counted().decode()}"
            self.wfile.write(b"\x01\x00")
        else:
            self.wfile.write(b"\x05\x00")
        by_name = self.rfile.read(4)[3] == 3
        host = self._counted().decode() if by_name else socket.inet_ntoa(self.rfile.read(4))
        [port] = struct.unpack("!H", self.rfile.read(2))
        return host, port, login, b"\x05\x00\x00\x01" + bytes(6), b"\x05\x02\x00\x01" + bytes(6)

    def _counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

"""A real RFC 3161 authority on loopback: `openssl ts` behind a small HTTP server."""

import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CONFIG = """
[tsa]
default_tsa = authority
[authority]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256, sha512
ess_cert_id_alg = sha256
[req]
distinguished_name = name
[name]
[root]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[signer]
basicConstraints = CA:FALSE
extendedKeyUsage = critical, timeStamping
"""


class Authority:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "root.pem"
        self._serial = threading.Lock()
        (folder / "openssl.cnf").write_text(CONFIG)
        (folder / "serial").write_text("01\n")
        new = "req -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        self.openssl(f"{new} -x509 -extensions root -subj /CN=Root -keyout root.key -out root.pem")
        self.openssl(f"{new} -subj /CN=Authority -keyout tsa.key -out tsa.csr")
        self.openssl(
            "x509 -req -in tsa.csr -CA root.pem -CAkey root.key -set_serial 2"
            " -extfile openssl.cnf -extensions signer -out tsa.pem"
        )

    def openssl(self, arguments, given=None):
        command = ["openssl", *arguments.split()]
        done = subprocess.run(
            command, cwd=self.folder, input=given, capture_output=True, check=True
        )
        return done.stdout

    def reply(self, query):
        with self._serial:
            (self.folder / "query").write_bytes(query)
            return self.openssl("ts -reply -config openssl.cnf -queryfile query")


@contextmanager
def serving(reply, status=200, headers=(), tls=None):
    """Yield a server with `url`, and `requests` as (headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            query = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.headers, query))
            answer = reply(query)
            self.send_response(status)
            for header in (*headers, ("Content-Length", len(answer))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        scheme = "https" if tls else "http"
        server.url, server.requests = f"{scheme}://127.0.0.1:{server.server_port}/tsr", []
        server.handle_error = lambda *_: None  # A client that gave up.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

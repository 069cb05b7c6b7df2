"""Real nginx, with TLS and the manual's own configuration, in front of a dashboard."""

import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support.browser import absent

MANUAL = Path(__file__).parents[2] / "docs" / "production.md"
SECRET = "5f0c" * 16
OPTIONS = "--identity-header", "X-Email", "--roles-header", "X-Groups"
PEOPLE = {"ada": "finance, staff", "ben": "finance", "ops": "operator", "eve": ""}


class SingleSignOn(BaseHTTPRequestHandler):
    """Answers as oauth2-proxy does with --set-xauthrequest. The cookie `who` is the session."""

    def do_GET(self):
        who = re.search(r"who=(\w+)", self.headers.get("cookie", ""))
        self.send_response(202 if who else 401 if self.path == "/oauth2/auth" else 200)
        if who:
            self.send_header("X-Auth-Request-Email", f"{who[1]}@example.com")
            self.send_header("X-Auth-Request-Groups", PEOPLE[who[1]])
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def nginx(folder, dashboard, *, tokens_only=False):
    """Gives the https:// origin. Its certificate is cert.pem in the folder."""
    program = (
        shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or absent("there is no nginx")
    )
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=127.0.0.1"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), *names], cwd=folder, check=True, capture_output=True
    )
    (folder / "secret.conf").write_text(f"proxy_set_header X-Sealtrail-Proxy-Secret {SECRET};")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ThreadingHTTPServer(("127.0.0.1", 0), SingleSignOn) as sso:
        threading.Thread(target=sso.serve_forever, args=[0.01], daemon=True).start()
        site = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
        if tokens_only:
            site = re.sub(r"(?s)auth_request /.*?\$groups;", "", site, count=1)
        for theirs, ours in {
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/sealtrail": str(folder),
            "http://127.0.0.1:8765": dashboard,
            "127.0.0.1:4180": f"127.0.0.1:{sso.server_port}",
        }.items():
            site = site.replace(theirs, ours)
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        folders = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
        process_settings = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
        (folder / "nginx.conf").write_text(f"{process_settings} http {{{folders}{site}}}")
        with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
            try:
                while not (folder / "pid").exists():
                    assert process.poll() is None
                    time.sleep(0.02)
                yield f"https://127.0.0.1:{port}"
            finally:
                process.terminate()
                sso.shutdown()

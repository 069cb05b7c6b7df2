"""Our witness on loopback, and a trail's owner who turns against it."""

import threading
import time
from contextlib import closing, contextmanager

from sealtrail import Trail
from sealtrail.trail.copy import copy
from sealtrail.witness import WitnessFolder, WitnessServer


class Counting(WitnessServer):
    """Counts its connections, of which a trail makes one for each request."""

    requests = 0

    def process_request(self, request, address):
        self.requests += 1
        super().process_request(request, address)

    @property
    def key(self):
        return str(self.folder.key)

    def let_in(self, trail):
        checkpoint = trail.checkpoint()
        self.folder.allow(checkpoint.origin, checkpoint.signer)

    def watch(self, trail):
        """Become a trail's witness, and cosign it once."""
        trail.ready()
        self.let_in(trail)
        trail.witnesses.add(self.url, self.key)
        assert not any(each.failure for each in trail.witnesses.sync() if each.url == self.url)

    def size(self, trail):
        return self.folder.held(trail.checkpoint().origin).size

    def stop(self):
        self.shutdown()
        self.server_close()


@contextmanager
def witness_in(folder, name="auditor", port=0):
    with closing(WitnessFolder.create(folder, name)) as kept, Counting(kept, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def until(condition):
    """Wait for background work. The test's own timeout ends a wait that would never end."""
    while not (found := condition()):
        time.sleep(0.02)
    return found


def submitters_ended():
    return not any(thread.name == "sealtrail-witness" for thread in threading.enumerate())


def backup(trail, path):
    copy(trail.location, path)
    return path


@contextmanager
def elsewhere(path, monkeypatch, key):
    """The trail at `path` on a machine that has this signing key, and remembers nothing."""
    with monkeypatch.context() as patched:
        patched.setenv("SEALTRAIL_HOME", f"{path}.home")
        patched.setenv("SEALTRAIL_KEY", key)
        with Trail(path) as trail:
            yield trail

"""A registry on loopback that serves one image, as `pulled:1`. Each registry's image has a layer of its own."""

import gzip
import hashlib
import http.server
import json
import os
import subprocess
import threading

from tests.support.docker import busybox_layer

_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def _digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def _entry(kind, data):
    return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": _digest(data)}


class Registry(http.server.ThreadingHTTPServer):
    """With `login` it wants that basic authentication. With `stalls` half of the layer only trickles."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.login, self.stalls, self.hung_up = None, False, threading.Event()
        self.closing = threading.Event()
        layer = busybox_layer({"unique": os.urandom(16)})
        self.packed = gzip.compress(layer, 1)
        architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        rootfs = {"type": "layers", "diff_ids": [_digest(layer)]}
        config = json.dumps(
            {"architecture": architecture, "os": "linux", "config": {}, "rootfs": rootfs}
        ).encode()
        parts = {
            "config": _entry("container.image.v1+json", config),
            "layers": [_entry("image.rootfs.diff.tar.gzip", self.packed)],
        }
        manifest = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, **parts}).encode()
        self.served = {
            "/v2/": b"{}",
            **{f"/v2/pulled/blobs/{_digest(data)}": data for data in (config, self.packed)},
        }
        self.served |= {f"/v2/pulled/manifests/{name}": manifest for name in ("1", _digest(manifest))}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def __str__(self):
        return f"127.0.0.1:{self.server_port}"


class _Handler(http.server.BaseHTTPRequestHandler):
    timeout = 120

    def do_GET(self):
        registry = self.server
        is_let_in = registry.login is None or self.headers["Authorization"] == f"Basic {registry.login}"
        body = registry.served.get(self.path, b"{}") if is_let_in else b"{}"
        self.send_response((200 if self.path in registry.served else 404) if is_let_in else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Type", _MANIFEST)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if registry.stalls and body == registry.packed:
            half = len(body) // 2
            self.wfile.write(body[:half])
            # Docker closes a cancelled download's connection only when more of it arrives.
            try:
                for at in range(half, half + 600):
                    if registry.closing.wait(0.2):
                        return
                    self.wfile.write(body[at : at + 1])
            except ConnectionError:
                registry.hung_up.set()
        else:
            self.wfile.write(body)

    def log_message(self, *_): ...

"""What stands around a hosted app, on loopback: nginx in front, and a stand-in for ZeroGPU's scheduler behind."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from benchmarks.harness import free_port, listening

ROOT = Path(__file__).parents[2]
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
TOKEN = "e30.e30.visitor"
"""What the proxy says of the visitor. `spaces` reads its middle part as JSON."""


class Scheduler(ThreadingHTTPServer):
    """It answers as `spaces.zero.api` expects, and refuses a call that asks for more than is `left` of the quota."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Scheduling)
        self.calls, self.left = [], 120


class _Scheduling(BaseHTTPRequestHandler):
    def do_POST(self):
        address, status = urlsplit(self.path), 200
        answer = {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "none", "allowToken": "allowed"}
        if address.path == "/schedule":
            call = dict(parse_qsl(address.query))
            self.server.calls.append((call.get("token"), int(call["durationSeconds"])))
            if int(call["durationSeconds"]) > self.server.left:
                status, answer = 429, {"left": self.server.left, "wait": 60}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def space(models, teachers, folder):
    """Yield the address of the app behind nginx, which is set up as the docs say, and the app's scheduler."""
    port, outer, scheduler = free_port(), free_port(), Scheduler()
    threading.Thread(target=scheduler.serve_forever, daemon=True).start()
    documented = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "deploying.md").read_text(), re.DOTALL)[1]
    location = documented.replace("7860", str(port)).replace("}", f"proxy_set_header X-IP-Token {TOKEN}; }}")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{outer}; {location} }} }}"
    )
    (folder / "cgroup").write_text("0::/")
    settings = {
        "GRADIO_ROOT_PATH": "/stabletta",
        "GRADIO_SERVER_PORT": str(port),
        "SPACES_ZERO_GPU": "true",
        "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{scheduler.server_port}",
        "ZEROGPU_PROC_SELF_CGROUP_PATH": str(folder / "cgroup"),
        "STABLETTA_MODELS": ",".join(models),
        "STABLETTA_TEACHER": teachers[0],
        "STABLETTA_FEATURES": teachers[1],
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    app = subprocess.Popen([sys.executable, "-m", "tests.ui.space"], cwd=ROOT, env=os.environ | settings)
    with (
        listening(app, port),
        listening(subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]), outer),
    ):
        yield f"http://127.0.0.1:{outer}/stabletta/", scheduler
    scheduler.shutdown()

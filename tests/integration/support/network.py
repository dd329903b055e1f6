"""What the tests and the benchmark of the proxy share."""

import contextlib
import re
import socket
import socketserver
import subprocess
import textwrap
import threading
from pathlib import Path

from .machine import output, wait_until

CLIENTS = Path(__file__).parent.parent / "clients"


def granting(ca, *lines):
    """Options for `unitbox run`: these policy lines, and access to the test servers."""
    return [f"-p{line}" for line in ("AllowPrivate=127.1.0.0/16", f"TrustCA={ca.path}",
                                     f"ReadOnly={CLIENTS}", *lines)]


def listens(address, port):
    with contextlib.suppress(OSError), socket.create_connection((address, port)):
        return True
    return False


@contextlib.contextmanager
def daemon(address, port, *command, **options):
    """Runs a server, from when it listens."""
    process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, **options)
    try:
        wait_until(lambda: process.poll() is not None or listens(address, port))
        assert process.poll() is None
        yield process
    finally:
        process.terminate()
        process.wait()


def nginx(folder, identity, address, *, settings=""):
    """Serves `folder` on port 443, over HTTP/1.1 and HTTP/2, and on port 80."""
    temporary = "".join(f"{kind}_temp_path {folder}/.nginx;"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/.pid; user root root; events {{}}
        http {{
            {temporary} access_log off; types {{ text/html html; }}
            server {{
                listen {address}:443 ssl http2; listen {address}:80; root {folder};
                ssl_certificate {identity.certificate}; ssl_certificate_key {identity.key};
                ssl_protocols TLSv1.2 TLSv1.3;
                {settings}
            }}
        }}""")
    return daemon(address, 80, "nginx", "-e", "stderr", "-c", folder / "nginx.conf")


@contextlib.contextmanager
def tcp_server(address, port, handler):
    """Calls handler(socket) in a thread for each connection."""
    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        allow_reuse_address = daemon_threads = True
        request_queue_size = 2048

        def finish_request(self, request, _):
            with contextlib.suppress(ConnectionError):
                handler(request)

    with Server((address, port), None) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def python(script):
    """A command for the agent."""
    return ["python3", "-uc", "import os, socket, ssl, sys, time\n" + textwrap.dedent(script)]


def proxy_pid(run):
    unit = f"unitbox-egress-{run}.service"
    return wait_until(lambda: int(output("systemctl", "show", "--value", "-pMainPID", unit)))


def peak_own_memory(pid):
    """Without the pages of its libraries, which it shares and whose number varies."""
    return peak_memory(pid) - int(re.search(r"RssFile:\s+(\d+)",
                                            Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def peak_memory(pid):
    """In bytes, shared libraries included."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def count(entries):
    return sum(int(entry.get("UNITBOX_COUNT", 1)) for entry in entries)

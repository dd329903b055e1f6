"""`image add` of a saved container image, beside Podman loading it."""

import tempfile

from harness import in_turns, timed
from support.machine import output

FILES = "usr/include usr/share/perl usr/lib/python3"


def measure(report):
    with tempfile.TemporaryDirectory(dir="/srv") as folder:
        podman = (f"unshare -m podman --root {folder}/root --runroot {folder}/run --storage-driver overlay "
                  "--runtime runc --cgroup-manager cgroupfs")
        output("sh", "-ec", f"tar -C / -c {FILES} | {podman} import -q - localhost/bench; "
               f"{podman} save -qo {folder}/saved.tar bench")

        def load():
            output(*podman.split(), "rmi", "bench")
            return timed(*podman.split(), "load", "-qi", f"{folder}/saved.tar")()

        def add():
            seconds = timed("unitbox", "image", "add", "bench", f"{folder}/saved.tar")()
            output("unitbox", "image", "remove", "bench")
            return seconds

        report.ratio("`image add` of the host's headers, Perl and Python, to `podman load`",
                     *in_turns(3, add, load, warm_up=0), at_most=0.5)

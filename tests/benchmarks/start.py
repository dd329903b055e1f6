"""Start and exit of `true`."""

import shutil
import tempfile

from harness import in_turns, timed

HARDENED = ["systemd-run", "--quiet", "--pipe", "--wait", "--collect"] + [f"-p{setting}" for setting in (
    "DynamicUser=yes", "PrivateNetwork=yes", "PrivateDevices=yes", "TemporaryFileSystem=/var:ro",
    "SystemCallFilter=@system-service", "SystemCallArchitectures=native", "ProtectProc=invisible",
    "ProtectKernelTunables=yes", "ProtectControlGroups=yes", "RestrictNamespaces=yes",
    "CapabilityBoundingSet=", "MemoryMax=4G", "TasksMax=1024")]


def measure(report):
    with tempfile.TemporaryDirectory(dir="/srv") as workspace:
        shutil.chown(workspace, "tester", "tester")
        cold = timed("unitbox", "run", "--workspace", workspace, "-p", "Allow=example.test", "true")
        ours, theirs = in_turns(60, cold, timed(*HARDENED, "true"), pause=0.05)
        report.ratio("Cold start with a workspace and a host, to hardened `systemd-run`", ours, theirs,
                     at_most=1)

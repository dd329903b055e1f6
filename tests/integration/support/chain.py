"""Journal entries as lists of fields, and the chain's format as docs/verify.md gives it."""

import hashlib
import os
import struct
import subprocess

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .machine import output

REMOTE = "/lib/systemd/systemd-journal-remote"
COVERED = ("UNITBOX_", "MESSAGE", "PRIORITY=", "SYSLOG_IDENTIFIER=")
NOTHING = 0, bytes(32)


def export(*matches):
    output("journalctl", "--sync")
    text = output("journalctl", "-q", "-oexport", *matches)
    return [[field for field in entry.split("\n") if not field.startswith(("__CURSOR", "__SEQNUM"))]
            for entry in text.split("\n\n") if entry]


def store(entries, path):
    """Makes a journal file of them, as a collector would."""
    path.unlink(missing_ok=True)
    with subprocess.Popen([REMOTE, "--compress=no", "-o", path, "-"], stdin=subprocess.PIPE, text=True,
                          stderr=subprocess.DEVNULL) as remote:
        for entry in entries:
            remote.stdin.write("\n".join(entry) + "\n\n")
    assert remote.returncode == 0


def get(entry, name):
    return next((field.split("=", 1)[1] for field in entry if field.startswith(name + "=")), None)


def without(entry, *names):
    return [field for field in entry if field.split("=")[0] not in names]


def put(entry, name, value):
    """A copy with that value, in the same place."""
    return [f"{name}={value}" if field.startswith(name + "=") else field for field in entry]


def chained(entry, time, previous):
    """The entry, tied to `previous`; and its own time and digest."""
    entry = without(entry, "UNITBOX_CHAIN", "UNITBOX_SIGNATURE")
    chain = f"UNITBOX_CHAIN={time} {previous[0]} {previous[1].hex()}"
    fields = sorted({field.encode() for field in [*entry, chain] if field.startswith(COVERED)})
    digest = hashlib.sha256(b"".join(struct.pack(">I", len(field)) + field for field in fields)).digest()
    return [*entry, f"{chain} {digest.hex()}"], (time, digest)


class Node:
    """Writes the entries of a made-up host."""

    def __init__(self, name, time):
        self.name, self.time = name, time
        self.key = Ed25519PrivateKey.generate()
        self.count, self.head, self.boot, self.new_boot = 0, NOTHING, os.urandom(16).hex(), True

    @property
    def public(self):
        return self.key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw).hex()

    @property
    def line(self):
        return f"{self.name} {self.public}\n"

    def plain(self, invocation, source, sequence, event, *fields):
        """As unitbox 0.1 wrote it."""
        self.time += 1000
        run = invocation[-8:]
        sender = ["_UID=61500", f"_SYSTEMD_UNIT=unitbox-egress-{run}.service"] if source == "egress" else [
            "_UID=0", f"_SYSTEMD_UNIT=unitbox-supervisor-{run}.service"]
        return [f"__REALTIME_TIMESTAMP={self.time}", f"__MONOTONIC_TIMESTAMP={self.time}",
                f"_BOOT_ID={self.boot}", f"_HOSTNAME={self.name}", "_TRANSPORT=journal", *sender,
                "SYSLOG_IDENTIFIER=unitbox", "PRIORITY=6", f"UNITBOX_RUN={run}", "UNITBOX_POLICY=default",
                f"UNITBOX_INVOCATION={invocation}", f"UNITBOX_SOURCE={source}",
                f"UNITBOX_SEQUENCE={sequence}", f"UNITBOX_EVENT={event}",
                f"MESSAGE=The {event} numbered {sequence}", *fields]

    def signed(self, *arguments):
        self.count += 1
        entry = self.plain(*arguments, f"UNITBOX_NODE={self.name}", f"UNITBOX_NODE_KEY={self.public}",
                           f"UNITBOX_LINK={self.count}" + " boot" * self.new_boot)
        entry, (time, digest) = chained(entry, self.time, self.head)
        signature = self.key.sign(digest)
        self.head, self.new_boot = (time, hashlib.sha256(digest + signature).digest()), False
        return [*entry, f"UNITBOX_SIGNATURE={signature.hex()}"]

    def run(self, requests=2, fields=(), lasting=0):
        invocation, head = os.urandom(16).hex(), NOTHING
        entries = [self.signed(invocation, "supervisor", 1, "start")]
        for number in range(1, requests + 1):
            entry = self.plain(invocation, "egress", number, "request", f"UNITBOX_PATH=/v1/{number}", *fields)
            entry, head = chained(entry, self.time, head)
            entries.append(entry)
        self.time += lasting
        heads = [f"UNITBOX_HEAD=egress {requests} {head[0]} {head[1].hex()}"] * (requests > 0)
        return [*entries, self.signed(invocation, "supervisor", 2, "exit", *heads)]

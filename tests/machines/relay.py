"""Carries a command's streams and status over the vm's serial port. As a program, the vm's end.

A frame is a channel, a length and that many bytes. An empty frame on STDIN is the end of input.
"""

import contextlib
import glob
import json
import os
import struct
import subprocess
import termios
import threading

STDIN, STDOUT, STDERR, STARTED, STATUS = range(5)
HEADER = struct.Struct("!BI")
REQUEST = "etc/command.json"


def write_all(fd, data):
    while data:
        data = data[os.write(fd, data):]


def chunks(fd):
    # A terminal whose other end has closed reports an error, not the end of a file.
    with contextlib.suppress(OSError):
        while data := os.read(fd, 32768):
            yield data


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Port:
    def __init__(self, fd):
        self._fd = fd
        self._lock = threading.Lock()

    def send(self, channel, data=b""):
        with self._lock:
            write_all(self._fd, HEADER.pack(channel, len(data)) + data)

    def send_stream(self, channel, fd):
        for data in chunks(fd):
            self.send(channel, data)
        self.send(channel)

    def frames(self):
        pending = b""
        for data in chunks(self._fd):
            pending += data
            while len(pending) >= HEADER.size:
                channel, length = HEADER.unpack_from(pending)
                end = HEADER.size + length
                if len(pending) < end:
                    break
                yield channel, pending[HEADER.size:end]
                pending = pending[end:]


def feed(port, fd):
    with contextlib.suppress(BrokenPipeError):
        for _, data in port.frames():
            if not data:
                break
            write_all(fd, data)
    os.close(fd)


def start(request):
    """Return the process and our ends of its streams, by channel."""
    if request["terminal"]:
        ours, theirs = os.openpty()
        termios.tcsetwinsize(ours, request["terminal"][::-1])
        process = subprocess.Popen(request["command"], preexec_fn=lambda: os.login_tty(theirs))
        os.close(theirs)
        return process, {STDIN: os.dup(ours), STDOUT: ours}
    process = subprocess.Popen(request["command"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                               stderr=subprocess.PIPE)
    streams = {STDIN: os.dup(process.stdin.fileno()), STDOUT: process.stdout.fileno(),
               STDERR: process.stderr.fileno()}
    process.stdin.close()
    return process, streams


def main():
    port = Port(os.open(glob.glob("/dev/vport*")[0], os.O_RDWR))
    port.send(STARTED)
    with open(f"/{REQUEST}") as file:
        process, streams = start(json.load(file))
    in_background(feed, port, streams.pop(STDIN))
    senders = [in_background(port.send_stream, *stream) for stream in streams.items()]
    status = process.wait()
    for sender in senders:
        sender.join(5)  # A process left in the background may keep the stream open.
    port.send(STATUS, bytes([status if status >= 0 else 128 - status]))
    threading.Event().wait()


if __name__ == "__main__":
    main()

"""The virtual machine: Debian 12 on its own kernel, with all cgroup controllers."""

import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import termios
import tty

from . import relay, skeleton, trees
from .host import CHECKOUT, ENVIRONMENT, HERE, MachineError, call

BOOT_SECONDS = 300
KERNEL_ARGUMENTS = (
    "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1 mitigations=off no_timer_check "
    'init=/bin/sh -- -c "mount -t devtmpfs dev /dev && '
    'mount -t ext4 -o nobarrier,noinit_itable /dev/nvme0n2 /mnt && '
    'exec /mnt/src/tests/machines/vm-boot"')


def make_disk(options, folder, terminal):
    root = folder / "root"
    root.mkdir()
    skeleton.create(root, trees.base("vm"), options)
    shutil.copytree(CHECKOUT, root / "src", symlinks=True, dirs_exist_ok=True,
                    ignore=lambda path, _: ["build", ".git"] if path == str(CHECKOUT) else [])
    shutil.copyfile(HERE / "command.service", root / "etc/systemd/system/command.service")
    request = {"command": skeleton.command(options), "terminal": terminal}
    (root / relay.REQUEST).write_text(json.dumps(request))
    journal = ["-O", "has_journal", "-J", "size=32"] if options.reboots else []
    call(*skeleton.MAKE_DISK, *journal, "-d", root, folder / "disk", skeleton.DISK_SIZE)


def start_qemu(folder, port, reboots):
    cached = trees.base("vm").parent
    # The kernel has NVMe and ext4 built in, so it needs no initrd.
    command = [
        "qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "3G", "-nodefaults",
        *([] if reboots else ["-no-reboot"]),
        "-nic", "none", "-display", "none", "-serial", f"file:{folder}/console",
        "-kernel", cached / "kernel",
        "-append", KERNEL_ARGUMENTS.replace("nobarrier,", "") if reboots else KERNEL_ARGUMENTS,
        "-drive", f"id=image,file={cached}/image,format=raw,if=none,snapshot=on",
        "-drive", f"id=disk,file={folder}/disk,format=raw,if=none,cache=unsafe",
        "-device", "nvme,serial=machine",
        "-device", "nvme-ns,drive=image,nsid=1", "-device", "nvme-ns,drive=disk,nsid=2",
        "-device", "virtio-rng-pci", "-device", "virtio-serial-pci",
        "-chardev", f"socket,id=relay,fd={port}", "-device", "virtserialport,chardev=relay",
    ]
    with open(folder / "console", "a") as log:
        subprocess.Popen(command, env=ENVIRONMENT | {"TMPDIR": str(folder)}, pass_fds=[port],
                         stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


@contextlib.contextmanager
def raw_terminal():
    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


def converse(port):
    """Return the command's status, or None if the vm went away first."""
    for channel, data in port.frames():
        if channel == relay.STARTED:
            relay.in_background(port.send_stream, relay.STDIN, 0)
        elif channel == relay.STATUS:
            return data[0]
        else:
            relay.write_all(channel, data)
    return None


def run(options, folder):
    terminal = os.get_terminal_size(0) if os.isatty(0) and os.isatty(1) else None
    make_disk(options, folder, terminal)
    ours, theirs = socket.socketpair()
    with theirs:
        start_qemu(folder, theirs.fileno(), options.reboots)
    if select.select([ours], [], [], BOOT_SECONDS)[0]:
        with raw_terminal() if terminal else contextlib.nullcontext():
            if (status := converse(relay.Port(ours.fileno()))) is not None:
                return status
    console = (folder / "console").read_text(errors="replace")
    raise MachineError(f"the vm did not finish the command:\n{console}")

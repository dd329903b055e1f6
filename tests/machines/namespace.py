"""Machines that are namespaces on the host's kernel, with systemd as their PID 1."""

import ctypes
import os
import select
import shutil
import signal
import socket
import stat
import subprocess
from pathlib import Path

from . import skeleton, workdir
from .host import CHECKOUT, ENVIRONMENT, HERE, MachineError, call

CLONE_NEWNS = 0x20000
BOOT_SECONDS = 60
RESET_STATUS = 133  # As for systemd-nspawn.
LOOP_NODES = 2048
NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9),
           "tty": (5, 0)}


def hide_mounts_from_host():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise MachineError(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
    call("mount", "--make-rprivate", "/")


def mount_disk(image, root):
    """A file system of its own lets a machine tell its loop devices from its neighbours'."""
    call(*skeleton.MAKE_DISK, image, skeleton.DISK_SIZE)
    call("mount", "-t", "ext4", "-o", "loop,nobarrier,noinit_itable", image, root)


def mount_usr(root, base):
    """Lay the installed product over the base's /usr: one overlay, as unitbox adds the second."""
    upper, work = root / "usr", root / ".usr-work"
    work.mkdir()
    # What was put on the host by hand stays out.
    (upper / "local/bin").mkdir(parents=True)
    os.setxattr(upper / "local", "trusted.overlay.opaque", b"y")
    call("mount", "-t", "overlay", "-o",
         f"lowerdir={base / 'usr'},upperdir={upper},workdir={work},volatile", "usr", upper)


def mount_dev(dev):
    call("mount", "-t", "tmpfs", "-o", "mode=755", "dev", dev)
    for name, numbers in DEVICES.items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*numbers))
        (dev / name).chmod(0o666)
    # The kernel makes nodes for new loop devices in the host's /dev alone.
    os.mknod(dev / "loop-control", stat.S_IFCHR | 0o600, os.makedev(10, 237))
    minors = int(Path("/sys/module/loop/parameters/max_part").read_text()) + 1
    for number in range(LOOP_NODES):
        os.mknod(f"{dev}/loop{number}", stat.S_IFBLK | 0o600, os.makedev(7, number * minors))
    (dev / "pts").mkdir()
    call("mount", "-t", "devpts", "-o", "newinstance,ptmxmode=666,mode=620,gid=5", "devpts",
         dev / "pts")
    (dev / "ptmx").symlink_to("pts/ptmx")


def mount_clients(opt):
    for name in "npm", "conda", "npm-bench", "npm-tools":
        if (CHECKOUT / "build" / name).exists():
            (opt / name).mkdir()
            call("mount", "--bind", "-o", "ro", CHECKOUT / "build" / name, opt / name)


def lend_node(opt):
    """For the coding agents, which need a newer one than Debian 12 has."""
    (opt / "node").touch()
    call("mount", "--bind", "-o", "ro", "/usr/bin/node", opt / "node")


def assemble(options, folder):
    base, root = skeleton.base_of(options.kind), folder / "root"
    root.mkdir()
    hide_mounts_from_host()
    if options.host_disk:
        call("mount", "--bind", root, root)
    else:
        mount_disk(folder / "disk", root)
    skeleton.create(root, base, options)
    (root / "etc/unitbox").mkdir(exist_ok=True)
    shutil.copyfile(HERE / "no-controllers.policy", root / "etc/unitbox/defaults.policy")
    mount_usr(root, base)
    mount_dev(root / "dev")
    call("mount", "--bind", "-o", "ro", CHECKOUT, root / "src")
    if options.kind in ("debian12", "clean12"):
        mount_clients(root / "opt")
    if options.kind == "clean12":
        lend_node(root / "opt")
    return root


def boot(root, group):
    """Return the host's number for the machine's PID 1, once that has finished booting."""
    call("mount", "-t", "tmpfs", "-o", "mode=755", "run", root / "run")
    (root / "run/host").mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind(str(root / "run/host/notify"))
        log = root.parent / "boot.log"
        with open(log, "w") as output:
            parent = subprocess.Popen(
                ["unshare", "--fork", *NAMESPACES, HERE / "boot", root], env=ENVIRONMENT,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True,
                preexec_fn=lambda: workdir.join(group))
        ended = os.pidfd_open(parent.pid)
        while notify in select.select([notify, ended], [], [], BOOT_SECONDS)[0]:
            if b"READY=1" in notify.recv(4096).split(b"\n"):
                return int(call("pgrep", "--parent", parent.pid))
    raise MachineError(f"the machine did not boot:\n{log.read_text()}")


def run(options, folder):
    root = assemble(options, folder)
    init, status = boot_and_run(options, root, workdir.cgroup(folder) / "machine")
    if options.reboots and status == RESET_STATUS:
        handle = os.pidfd_open(init)
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        select.select([handle], [], [])
        call("umount", root / "run")
        _, status = boot_and_run(options, root, workdir.cgroup(folder) / "rebooted")
    return status


def boot_and_run(options, root, group):
    group.mkdir()
    init = boot(root, group)
    (group / "command").mkdir()
    command = subprocess.Popen(
        ["nsenter", f"--target={init}", *NAMESPACES, *skeleton.command(options)],
        env=ENVIRONMENT, preexec_fn=lambda: workdir.join(group / "command"))
    status = command.wait()
    return init, status if status >= 0 else 128 - status

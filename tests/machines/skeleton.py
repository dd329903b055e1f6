"""Lays out a machine's root: everything but the base's /usr, which each kind adds its own way."""

import os
import shutil
import uuid

from . import package, packaged, trees
from .build import Build
from .host import HERE, call

# Only these are taken from the base's /etc: on a host, the rest may hold credentials.
BASE_ETC = """
    alternatives bash.bashrc containers dbus-1 debian_version ethertypes fonts gai.conf host.conf
    inputrc iproute2 java-* ld.so.* localtime login.defs magic mime.types mke2fs.conf
    nginx/mime.types os-release pam.d perl profile protocols python3* security services shells
    ssl/certs ssl/openssl.cnf terminfo
""".split()

# These would reach the host's kernel, disturb a test or only slow the boot.
MASKED = """
    getty.target timers.target ldconfig.service kmod-static-nodes.service modprobe@.service
    dev-hugepages.mount proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount
    sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount
    sys-kernel-tracing.mount systemd-binfmt.service systemd-firstboot.service
    systemd-journald-audit.socket systemd-logind.service systemd-modules-load.service
    systemd-pstore.service systemd-random-seed.service systemd-sysctl.service
    systemd-udevd.service systemd-udevd-control.socket systemd-udevd-kernel.socket
    systemd-udev-trigger.service systemd-hwdb-update.service systemd-update-utmp.service
    systemd-update-utmp-runlevel.service tmp.mount
""".split()

MAKE_DISK = ["mke2fs", "-q", "-t", "ext4", "-m0", "-O", "^has_journal,^resize_inode,sparse_super2",
             "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0"]
DISK_SIZE = "32G"

FOLDERS = {
    0o755: "dev etc etc/systemd/system home mnt opt proc run src srv sys usr var/cache var/lib "
           "var/log/journal",
    0o700: "root etc/credstore etc/credstore.encrypted",
    0o1777: "tmp var/tmp",
}


def base_of(kind):
    if kind not in trees.CLEAN:
        return trees.base(kind)
    return trees.base(kind, package.dependencies(package.build(trees.CLEAN[kind])))


def fill_clean(root, base, kind):
    """The tree's own /etc and package database, and the packages in /opt/package and /opt/release."""
    call("cp", "--archive", "--parents", "etc", "var/lib/dpkg", "var/lib/systemd", root, cwd=base)
    (root / "etc/resolv.conf").unlink(missing_ok=True)
    shutil.copytree(package.build(trees.CLEAN[kind]), root / "opt/package")
    shutil.copytree(package.build_release(trees.CLEAN[kind]), root / "opt/release")


def fill(root, base, options):
    taken = [path.relative_to(base) for name in BASE_ETC for path in (base / "etc").glob(name)]
    call("cp", "--archive", "--parents", *taken, root, cwd=base)
    for name in "passwd", "group":
        shutil.copyfile(base / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    if options.packaged_etc:
        packaged.add(root, base)
    # The vm runs Debian 12, so it needs no build of its own.
    system = "debian12" if options.kind == "vm" else options.kind
    if options.release:
        package.unpack(package.build_release(system), root)
    else:
        Build(system, options.sanitize).install(root)
    for link in root.glob("usr/lib/systemd/system/unitbox-*.socket"):
        wants = root / "etc/systemd/system/sockets.target.wants"
        wants.mkdir(exist_ok=True)
        (wants / link.name).symlink_to("/" / link.relative_to(root))


def create(root, base, options):
    root.chmod(0o755)
    for mode, names in FOLDERS.items():
        for name in names.split():
            (root / name).mkdir(parents=True, exist_ok=True)
            (root / name).chmod(mode)
    for name in "bin", "sbin", "lib", "lib64":
        (root / name).symlink_to(f"usr/{name}")

    etc = root / "etc"
    if options.kind in trees.CLEAN:
        fill_clean(root, base, options.kind)
    else:
        fill(root, base, options)
    shutil.copytree(HERE / "etc", etc, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (etc / "machine-id").write_text(uuid.uuid4().hex + "\n")
    for unit in MASKED:
        os.symlink("/dev/null", etc / "systemd/system" / unit)
    if options.sanitize:
        for helper in "egress", "token":
            drop_ins = etc / f"systemd/system/unitbox-{helper}-.service.d"
            drop_ins.mkdir()
            shutil.copyfile(HERE / "sanitize.conf", drop_ins / "sanitize.conf")


def command(options):
    """The machine's command, with its working folder and whole environment."""
    return [
        "env", "-i", "--chdir=/src", "HOME=/root", "USER=root",
        "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/npm/bin:/opt/conda/bin",
        "LOGNAME=root", "LANG=C.UTF-8", f"TERM={os.environ.get('TERM', 'dumb')}",
        f"TEST_MACHINE={options.kind}", f"TEST_SANITIZE={options.sanitize:d}", *options.command,
    ]

"""Fixtures for the integration tests, which run as root inside a machine:

    tests/machine pytest-3 tests/integration
"""

import itertools
import os
import shutil
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import journal as journal_reader, leftovers, machine, sanitizers  # noqa: E402
from support.certificates import Authority  # noqa: E402
from support.command import Unitbox  # noqa: E402
from support.outcomes import Outcomes  # noqa: E402
from support.server import Server, answer_ok  # noqa: E402

_numbers = itertools.count(1)


def pytest_addoption(parser):
    parser.addoption("--outcomes", action="store_true", help="end with each test's outcome as JSON")


def pytest_configure(config):
    if machine.KIND is None:
        raise pytest.UsageError("these tests change the system: run them through tests/machine")
    if config.getoption("outcomes"):
        config.pluginmanager.register(Outcomes())


def pytest_runtest_setup(item):
    if item.get_closest_marker("controllers") and machine.KIND != "vm":
        pytest.skip("needs cgroup controllers: tests/machine --on vm")
    if item.get_closest_marker("package") and not machine.KIND.startswith("clean"):
        pytest.skip("needs a machine without the product: tests/machine --on clean12")
    if item.get_closest_marker("clients") and machine.KIND != "debian12":
        pytest.skip("needs programs that only debian12 has")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call):
    report = (yield).get_result()
    if report.failed:
        report.sections.append(("journal", journal_reader.since(call.start)[-8000:]))


@pytest.fixture(autouse=True)
def nothing_left_behind():
    """Fail a test whose runs left something behind or made a sanitizer speak."""
    start, mounts = time.time(), leftovers.mounts()
    yield
    found = leftovers.find(mounts)
    if found:
        leftovers.remove()
        pytest.fail("left behind:\n" + "\n".join(found), pytrace=False)
    if machine.SANITIZE and sanitizers.REPORT.search(logged := journal_reader.since(start)):
        pytest.fail(logged, pytrace=False)


@pytest.fixture
def unitbox():
    """unitbox("run", "true") gives .status, .stdout and .stderr; unitbox.start(…) a Popen."""
    command = Unitbox()
    yield command
    command.close()


@pytest.fixture(scope="session")
def conda():
    """The folder of the programs in tests/packages/*.conda. Skips the test if there is none."""
    if not Path("/opt/conda").exists():
        pytest.skip("needs conda-forge: put micromamba on PATH and run tests/install")
    return Path("/opt/conda/bin")


@pytest.fixture
def run_name():
    """A name for `unitbox run --unit` that no other test uses."""
    return f"test-{os.getpid()}-{next(_numbers)}"


@pytest.fixture
def journal():
    """journal(run) or journal(run, event): the run's entries, each a dict of fields."""
    return journal_reader.of_run


@pytest.fixture
def folder():
    """An empty folder on /srv that belongs to root and that everyone may read."""
    path = Path(tempfile.mkdtemp(prefix="test-", dir="/srv"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def workspace(folder):
    """An empty folder on /srv that belongs to the user `tester`."""
    path = folder / "workspace"
    path.mkdir()
    shutil.chown(path, "tester", "tester")
    return path


@pytest.fixture
def write_file():
    """write_file(path, text or bytes): a file that is removed or put back after the test."""
    originals = {}

    def write(path, content, mode=0o644):
        path = Path(path)
        originals.setdefault(path, path.read_bytes() if path.exists() else None)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return path

    yield write
    for path, content in originals.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(content)


@pytest.fixture
def policy(write_file):
    """policy(text) or policy(text, name): the path of a new file in /etc/unitbox/policies."""
    def write(text, name=None):
        name = name or f"test-{next(_numbers)}"
        return write_file(f"/etc/unitbox/policies/{name}.policy", textwrap.dedent(text))

    return write


@pytest.fixture
def secret(write_file):
    """secret(name) or secret(name, value): puts a secret in /etc/credstore, returns its value."""
    def store(name, value=None):
        value = f"secret-{os.urandom(12).hex()}" if value is None else value
        write_file(f"/etc/credstore/{name}", value, 0o600)
        return value

    return store


@pytest.fixture
def host(write_file):
    """host(name) or host(name, address): maps a name in /etc/hosts and returns its address.

    Each name gets an address of its own in 127.0.0.0/8, so every server can have port 443.
    """
    known = {}

    def add(name, address=None):
        if address is None and name in known:
            return known[name]
        known[name] = address or "127.1.{}.{}".format(*divmod(next(_numbers), 256))
        write_file("/etc/hosts", Path("/etc/hosts").read_text() + f"{known[name]} {name}\n")
        return known[name]

    return add


@pytest.fixture(scope="session")
def ca():
    """The Authority behind serve()'s certificates: TrustCA={ca.path}."""
    with tempfile.TemporaryDirectory(prefix="ca-", dir="/srv") as path:
        os.chmod(path, 0o755)
        yield Authority(Path(path))


@pytest.fixture
def serve(host, ca):
    """serve(name, handler): a Server at https://name/, with .requests, .address and .port.

    tls=False serves plain HTTP on port 80; port=0 takes any; identity= replaces the certificate.
    """
    servers = []

    def start(name, handler=answer_ok, *, tls=True, port=None, identity=None):
        context = (identity or ca.issue(name)).server_context() if tls else None
        port = (443 if tls else 80) if port is None else port
        servers.append(Server(host(name), port, handler, context))
        return servers[-1]

    yield start
    for server in servers:
        server.close()
    errors = [error for server in servers for error in server.errors]
    assert not errors, "".join(errors)

"""Runs the stages of tests/run side by side and adds up their results."""

import argparse
import collections
import concurrent.futures
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import partial

from machines.build import Build
from machines.host import CHECKOUT, MachineError

LOGS = CHECKOUT / "build/logs"
STAGE_SECONDS = 30 * 60
PACKAGE_TESTS = tuple(f"tests/integration/test_{name}.py"
                      for name in ("package", "tutorial", "coding_agent", "upgrade"))
QUICK = "not package and not controllers and not clients and not once"
# On Debian 12 these modules run without sanitizers, and all others with them.
UNSANITIZED = ("audit boundaries changes_random check command_line commits defaults doctor ending faults "
               "fleet generator hiding images learn limits machine manual merge paths pool quickstart "
               "recovery run shipped snapshots token_issuers token_signed tutorial view").split()
SANITIZED = [module for path in sorted(CHECKOUT.glob("tests/integration/test_*.py"))
             if (module := path.stem.removeprefix("test_")) not in UNSANITIZED]
# Modules to which Debian 13's systemd and libraries add little.
ABOUT_OWN_LOGIC = ("approvals audit_search budgets cache callers_files capture changes changes_random "
                   "check command_line conditions copy defaults egress_content egress_reach "
                   "egress_wildcards files frames hiding home input learn live_rules merge metrics "
                   "one_reading own_policies path_secrets paths postgres_mock quickstart refusals "
                   "rule_text selection shipped snapshots token_aws token_identity token_issuers "
                   "token_refresh token_signed token_vault tutorial").split()
NO_CONDA = "needs conda-forge"


@dataclass
class Result:
    counts: collections.Counter = field(default_factory=collections.Counter)
    output: str = ""
    tests: dict = field(default_factory=dict)  # Integration tests only: ID to (outcome, reason).


def execute(name, *command):
    """Return a command's status and output, which can be followed in its log meanwhile."""
    path = LOGS / f"{name}.log"
    with open(path, "w") as log:
        status = subprocess.call(["timeout", "--foreground", "--verbose", str(STAGE_SECONDS), *command],
                                 cwd=CHECKOUT, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    return status, path.read_text(errors="replace")


def finish(status, outcomes, output, tests=None):
    result = Result(collections.Counter(outcomes), output, tests or {})
    if status != 0 and not result.counts["failed"]:
        result.counts["failed"] = 1
    return result


def lint(name, _):
    status, output = execute(name, "nice", "tests/lint")
    return finish(status, ["passed"] * (status == 0), output)


def reboot(name, _):
    status, output = execute(name, "tests/machine", "--reboots", "tests/reboot")
    return finish(status, ["passed"] * (status == 0), output)


def meson_tests(build, selection, name, _):
    build.compile()
    record = build.folder / "meson-logs/testlog.json"
    record.unlink(missing_ok=True)
    status, output = execute(name, *build.command(
        "meson", "test", "-C", build.path, "--no-rebuild", "--print-errorlogs", "--timeout-multiplier=4",
        selection))
    lines = record.read_text().splitlines() if record.exists() else []
    if status == 0 and not lines:
        return finish(1, [], f"meson test {selection} ran no test")
    words = {"OK": "passed", "SKIP": "skipped"}
    return finish(status, [words.get(json.loads(line)["result"], "failed") for line in lines], output)


def integration(machine, markers, name, selection, spared=()):
    """Of the `spared` modules, a run of everything takes only the tests marked `everywhere`."""
    if spared and selection == ["tests/integration"]:
        selection = [*selection, "-k", f"everywhere or not ({' or '.join(f'test_{x}.py' for x in spared)})"]
    # The emulated machine is the longest stage, so the others yield to it.
    priority = ["nice", "--adjustment=-5"] * (name == "vm")
    status, output = execute(name, *priority, "tests/machine", *machine, "pytest-3", "-q", "--outcomes",
                             "--durations=10", "-m", markers, *selection)
    report, found, rest = output.rpartition("\noutcomes: ")
    if not found:
        return finish(1, [], output)
    tests = json.loads(rest.splitlines()[0])
    nothing_for_this_machine = status == 5
    return finish(0 if nothing_for_this_machine else status, [outcome for outcome, _ in tests.values()],
                  report, tests)


def packaged(kind, name, selection):
    """A clean machine lacks what the other test modules import."""
    everything = any(test.rstrip("/") == "tests/integration" for test in selection)
    chosen = PACKAGE_TESTS if everything else [test for test in selection if test.startswith(PACKAGE_TESTS)]
    return integration([f"--on={kind}"], "package", name, chosen) if chosen else Result()


def emulated(name, selection):
    """Merely collecting all the modules takes the vm a minute."""
    if selection == ["tests/integration"]:
        modules = sorted(CHECKOUT.glob("tests/integration/test_*.py"))
        selection = [str(path.relative_to(CHECKOUT)) for path in modules
                     if re.search(r"mark\.(controllers|everywhere)", path.read_text())]
    return integration(["--on=vm"], "(controllers or everywhere) and not clients", name, selection)


# The slowest come first, so that the others fill the time beside them.
STAGES = {
    "vm": emulated,
    "debian13": partial(integration, ["--on=debian13"], QUICK, spared=ABOUT_OWN_LOGIC),
    "debian12": partial(integration, [], QUICK, spared=SANITIZED),
    "clients": partial(integration, [], "(clients or once) and not package and not controllers"),
    "sanitize": partial(integration, ["--sanitize"], QUICK, spared=UNSANITIZED),
    "clean13": partial(packaged, "clean13"),
    "clean12": partial(packaged, "clean12"),
    "lint": lint,
    "fuzz": partial(meson_tests, Build("fuzz"), "--suite=fuzz"),
    "unit": partial(meson_tests, Build("debian12"), "--no-suite=fuzz"),
    "unit-sanitize": partial(meson_tests, Build("debian12", sanitize=True), "--no-suite=fuzz"),
    "unit-debian13": partial(meson_tests, Build("debian13"), "--no-suite=fuzz"),
    "reboot": reboot,
}
MACHINES = ["vm", "debian13", "debian12", "clients", "sanitize", "clean13", "clean12"]


def summary(counts):
    return ", ".join(f"{counts[word]} {word}" for word in ("passed", "failed", "skipped"))


def run_stage(name, selection):
    start = time.monotonic()
    try:
        result = STAGES[name](name, selection)
    except MachineError as error:
        result = finish(1, [], str(error))
    details = f"{result.output}\n" if result.counts["failed"] else ""
    print(f"{details}== {name} ({time.monotonic() - start:.0f} s): {summary(result.counts)}", flush=True)
    return result


def never_run(results):
    """Yield the integration tests that every machine left out, with the reasons given."""
    for test in sorted({test for result in results for test in result.tests}):
        seen = [result.tests[test] for result in results if test in result.tests]
        if not any(outcome in ("passed", "failed") for outcome, _ in seen):
            yield test, "; ".join(sorted({reason for _, reason in seen if reason}))


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="tests/run", usage="%(prog)s [-j JOBS] [STAGE…] [TEST…]",
        description=f"Stages: {', '.join(STAGES)}. A TEST is a file under tests/integration, or FILE::NAME.")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)) + 3,
                        help="how many stages run at once")
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args()
    tests = [word for word in options.words if word not in STAGES]
    for test in tests:
        if not test.startswith("tests/integration"):
            parser.error(f"{test} is neither a stage nor under tests/integration")
    stages = [name for name in STAGES if name in options.words] or (MACHINES if tests else list(STAGES))
    return options.jobs, stages, tests or ["tests/integration"]


def main():
    jobs, stages, selection = parse_arguments()
    os.umask(0o022)
    LOGS.mkdir(parents=True, exist_ok=True)
    print(f"Running {', '.join(stages)}; logs are in {LOGS}", flush=True)
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(partial(run_stage, selection=selection), stages))
    total = sum((result.counts for result in results), collections.Counter())
    # A machine that did not report would make all its tests look left out.
    if sum(bool(result.tests) for result in results) == len(MACHINES):
        for test, reasons in never_run(results):
            print(f"{test} ran on no machine: {reasons or 'its markers exclude them all'}")
            if os.environ.get("CI") or NO_CONDA not in reasons:
                total["failed"] += 1
    print(summary(total))
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())

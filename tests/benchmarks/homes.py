"""What a persistent home and a cache cost: at the start, and when a run's end stores one file."""

import re
import shutil
import time
from pathlib import Path

from harness import in_turns, timed
from support.machine import output, wait_until
from world import alive, world

HOME = "[Filesystem]\nHome=persistent\n"
CACHE = "[Cache c]\nPath=~/c\nAccess=write\n"
FILL = """import os, sys
for number in range(int(sys.argv[1])):
    folder = os.path.expanduser(f"~/c/{number // 100}")
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{number % 100}", "w") as file:
        file.write("line")
"""
WRITE = "sh", "-c", "echo $UNITBOX_RUN >~/c/0/0"
PAUSE = 0.12


def settle():
    wait_until(lambda: not output("systemctl", "list-units", "--plain", "--no-legend", "unitbox-changes-*"),
               120)


def filled(run, count):
    timed(*run, "python3", "-c", FILL, count)()
    settle()
    return run


def processor_time(*command):
    """Of all units, with what they do after the caller has its status."""
    stat = Path("/sys/fs/cgroup" + output("systemctl", "show", "-PControlGroup", "unitbox.slice").strip(),
                "cpu.stat")

    def used():
        return int(re.search(r"usage_usec (\d+)", stat.read_text())[1]) / 1e6

    def seconds():
        before = used()
        timed(*command)()
        time.sleep(PAUSE)
        settle()
        return used() - before

    return seconds


def measure_starts(report, place):
    large = filled([*place.policy("home", HOME), "--workspace", place.workspace], 50_000)
    plain = [*place.policy("plain", ""), "--workspace", place.workspace]
    figures = in_turns(40, timed(*large, "true"), timed(*plain, "true"), pause=PAUSE)
    report.ratio("Cold start and exit with a home of 50,000 files, to an empty home", *figures, at_most=1.1)

    place.policy("home", "Pool=1\n" + HOME)
    place.policy("plain", "Pool=1\n")
    output("systemctl", "restart", "unitbox-broker.service")
    figures = in_turns(30, timed(*large, "true"), timed(*plain, "true"), pause=PAUSE)
    report.ratio("The same from a pool", *figures, at_most=1.1)
    place.policy("home", HOME)
    place.policy("plain", "")
    output("systemctl", "restart", "unitbox-broker.service")
    return large


def measure_writes(report, title, large, small):
    figures = in_turns(10, timed(*large, *WRITE), timed(*small, *WRITE), pause=PAUSE)
    report.ratio(f"{title}, to the same among 10", *figures, at_most=1.2)
    with alive(*large, "sh", "-c", "echo ready; cat"):
        figures = in_turns(8, processor_time(*large, *WRITE), processor_time(*small, *WRITE))
    report.ratio("Its processor time, while another run stays alive", *figures, at_most=1.2)
    settle()


def measure(report):
    with world() as place:
        large = measure_starts(report, place)
        small = filled([*large, "--tenant", "small"], 10)
        measure_writes(report, "A run that saves one file of a home of 50,000", large, small)

        large = filled(place.policy("cache", CACHE), 100_000)
        small = filled([*large, "--tenant", "small"], 10)
        measure_writes(report, "A run that publishes one file to a cache of 100,000", large, small)
    for folder in "/var/lib/unitbox/homes", "/var/cache/unitbox/caches":
        shutil.rmtree(folder)

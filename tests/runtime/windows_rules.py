"""A plug-in that reports, on Linux, what Windows would refuse: the renaming of a file that is open or mapped."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def held():
    paths = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            paths.append(str(descriptor.readlink()))
    return paths


def report_if_held(event, arguments):
    if event == "os.rename":
        ends = [os.path.realpath(path) for path in arguments[:2]]
        for path in held():
            if any(path == end or path.startswith(f"{end}/") for end in ends):
                print(f"Renamed while open: {path}", file=sys.stderr)


sys.addaudithook(report_if_held)

"""Runs the cases of one of CPython's test modules. This same file is the function and the baseline."""

import json
import os
import socket
import sys
import tempfile
import unittest
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PROCESS_EVENTS = {"os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"}

# What has been tried since a case last began or ended.
tried: set[str] = set()


def audit(event: str, _: tuple[object, ...]) -> None:
    if event in PROCESS_EVENTS:
        tried.add("process")
    # `socketpair` raises this event too, but for descriptors that it already has.
    elif event == "socket.__new__" and sys._getframe(1).f_locals.get("fileno") is None:
        tried.add("socket")


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


class Recorder(unittest.TestResult):
    """Notes each case's outcome, and names on standard error the one that is running."""

    def __init__(self, places: dict[int, tuple[int, str]]) -> None:
        super().__init__()
        self.places = places
        self.cases: dict[str, dict[str, Any]] = {}
        self.tried_by_class: dict[type, set[str]] = {}
        # Tests redirect descriptor 2.
        self.progress = os.dup(2)

    def startTest(self, test: unittest.TestCase) -> None:
        os.write(self.progress, b"\n@case %d\n" % self.places[id(test)][0])
        self.tried_by_class.setdefault(type(test), set(tried))
        tried.clear()
        self.errors, self.failures, self.skipped, self.unexpectedSuccesses = [], [], [], []

    def stopTest(self, test: unittest.TestCase) -> None:
        problems = [text[-1500:] for _, text in self.errors + self.failures]
        problems += ["unexpected success" for _ in self.unexpectedSuccesses]
        problems += [f"skipped: {why}" for case, why in self.skipped if case is test]
        needs = tried | self.tried_by_class.get(type(test), set())
        name = self.places[id(test)][1]
        self.cases[name] = {"problem": problems[0] if problems else None, "tried": sorted(needs)}
        tried.clear()


def handler(module: str, first: int = 0, end: int = sys.maxsize) -> dict[str, Any]:
    """Run the cases from `first` up to `end`. `module` may end in `:` and a part of their names."""
    support: Any = import_module("test.support")
    # No resources, such as the network. The default is all of them.
    support.use_resources, support.verbose = [], 0
    try:
        socket.socket(socket.AF_UNIX).close()
    except OSError as error:
        # The suite's own probe expects only `bind` to fail, and would keep whole modules from loading.
        vars(import_module("test.support.socket_helper"))["_bind_nix_socket_error"] = error
    for key in Path(__file__).parent.glob("keys/*"):
        if not (place := Path(support.TEST_HOME_DIR, key.name)).exists():
            place.symlink_to(key)
    os.chdir(tempfile.mkdtemp())
    module, _, part = module.partition(":")
    loaded = unittest.TestLoader().loadTestsFromModule(import_module(f"test.test_{module}"))
    tests = [test for test in flatten(loaded) if part in test.id()]
    seen: Counter[str] = Counter()
    places = {}
    for index, test in enumerate(tests):
        seen[test.id()] += 1
        places[id(test)] = index, test.id() + "'" * (seen[test.id()] - 1)
    recorder = Recorder(places)
    sys.addaudithook(audit)
    unittest.TestSuite(tests[first:end]).run(recorder)
    return {"names": [name for _, name in places.values()], "cases": recorder.cases}


if __name__ == "__main__":
    with open(sys.argv[1], "w", encoding="utf-8") as report:
        json.dump(handler(sys.argv[2], *map(int, sys.argv[3:])), report)

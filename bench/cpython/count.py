#!/usr/bin/env python3
"""Counts the cases of CPython's own tests that pass natively, and those that pass in a function.

    sudo bench/cpython/count.py native RESULTS [MODULE...]
    bench/cpython/count.py function RESULTS [MODULE...]
    bench/cpython/count.py report RESULTS [MODULE...]

The folder RESULTS gets a file for each module and side. The default modules are in `modules.txt`.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PYTHON = "/usr/bin/python3.11"
SUITE = Path("/usr/lib/python3.11/test")
NOBODY = 65534
MANIFEST = """[functions.cases]
files = ["{suite}", "keys"]
memory = "2GiB"
timeout = "{timeout}s"
"""

Report = dict[str, Any]
# Runs a module's cases from one index up to another.
Side = Callable[[str, int, int], Report]


class Crash(Exception):
    """A run has ended without a report. The argument is what it printed."""


def run_natively(module: str, first: int, end: int) -> Report:
    """Run as `nobody`, in a network namespace that has only loopback."""
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        script, report = shutil.copy(HERE / "cases.py", home), Path(home, "report.json")
        command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        command += ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        command += ["timeout", "--signal=KILL", "300", PYTHON, script, str(report)]
        variables = {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8"}
        ran = subprocess.run(
            [*command, module, str(first), str(end)],
            env={**variables, "PATH": "/usr/bin:/bin:/usr/sbin"},
            cwd=home,
            input=b"",
            capture_output=True,
            start_new_session=True,
            check=False,
        )
        if not report.exists():
            raise Crash(f"exit code {ran.returncode}\n{ran.stderr.decode(errors='replace')}")
        return dict(json.loads(report.read_bytes()))


@contextmanager
def worker(dandelion: str, jobs: int, timeout: int) -> Iterator[Side]:
    def invoke(url: str, module: str, first: int, end: int) -> Report:
        inputs = [f"module={module}", f"first={first}", f"end={end}"]
        command = [dandelion, "invoke", "--server", url, "--json", "cases", *inputs]
        reply = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        if error := reply.get("error"):
            raise Crash(f"{error['code']}\n{error.get('stderr', error['detail'])}")
        return dict(json.loads(reply["stdout"][0]["text"]))

    with tempfile.TemporaryDirectory() as folder:
        app = Path(folder, "app")
        # Private keys are never bundled from the system, so the suite's go along as the app's files.
        (app / "keys").mkdir(parents=True)
        for key in SUITE.glob("*.pem"):
            shutil.copy(key, app / "keys")
        shutil.copy(HERE / "cases.py", app)
        (app / "dandelion.toml").write_text(MANIFEST.format(suite=SUITE, timeout=timeout))
        command = [
            dandelion,
            "serve",
            str(app),
            "--listen=127.0.0.1:0",
            f"--data-dir={folder}/data",
        ]
        command += [f"--engines={jobs}", "--log=error"]
        variables = {**os.environ, "DANDELION_PYTHON_PREFIX": "/usr"}
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as serve:
            try:
                assert serve.stdout
                line = serve.stdout.readline() or sys.exit("the worker did not start")
                yield partial(invoke, line.split()[-1])
            finally:
                serve.terminate()


def survive(side: Side, module: str, first: int = 0, end: int = sys.maxsize) -> Report:
    """Run the cases. If one crashes or hangs, run those before it and those after it again."""
    try:
        return side(module, first, end)
    except Crash as crash:
        text = str(crash)
    kind, *_ = text.splitlines()
    started = re.findall(r"^@case (\d+)$", text, re.MULTILINE)
    if not started:
        print(f"{module}: no case has started: {text[-2000:]}", file=sys.stderr)
        return {"names": [], "cases": {}}
    culprit = int(started[-1])
    before, after = survive(side, module, first, culprit), survive(side, module, culprit + 1, end)
    names = before["names"] or after["names"]
    problem = f"{text.rpartition('@case')[2][-1500:]}\nended the run: {kind}"
    lost = {name: {"problem": problem, "tried": []} for name in names[culprit : culprit + 1]}
    return {"names": names, "cases": before["cases"] | lost | after["cases"]}


def record(side: Side, folder: Path, modules: list[str], jobs: int) -> None:
    def one(module: str) -> None:
        (folder / f"{module}.json").write_text(json.dumps(survive(side, module)["cases"]))

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(one, modules))


def report(results: Path, modules: list[str]) -> None:
    """List the cases that pass only natively and have no need to, and print the counts."""
    counts: Counter[str] = Counter()
    for module in modules:
        native, here = (
            json.loads((results / side / f"{module}.json").read_bytes())
            for side in ("native", "function")
        )
        for name, baseline in native.items():
            if baseline["problem"]:
                continue
            case = here.get(name, {"problem": "did not start", "tried": []})
            # A case may be skipped in a function, by a probe, before it tries anything.
            tried = case["tried"] or baseline["tried"]
            outcome = "passes" if not case["problem"] else tried[0] if tried else "fails"
            counts[outcome] += 1
            if outcome == "fails":
                print(f"{name}: {case['problem'].strip().splitlines()[-1][:150]}")
    total, passes = counts.total(), counts["passes"]
    print(f"{total} cases in {len(modules)} modules pass natively. In a function:")
    print(f"{passes} pass: {passes / total:.2%} of all, and", end=" ")
    print(f"{passes / (passes + counts['fails']):.2%} of those that need no socket or process")
    print(f"{counts['socket']} need a socket, and {counts['process']} a child process")
    print(f"{counts['fails']} fail for another reason")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["native", "function", "report"])
    parser.add_argument("results", type=Path)
    parser.add_argument("modules", nargs="*")
    parser.add_argument("--dandelion", default="dandelion", help="the command to test")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=int, default=60, help="seconds for a function's call")
    given = parser.parse_args()
    modules = given.modules or re.sub("#.*", "", (HERE / "modules.txt").read_text()).split()
    if given.step == "native":
        if os.geteuid() != 0:
            parser.error("only root can make the network namespace; use sudo")
        record(run_natively, given.results / "native", modules, given.jobs)
    elif given.step == "function":
        with worker(given.dandelion, given.jobs, given.timeout) as side:
            record(side, given.results / "function", modules, given.jobs)
    else:
        report(given.results, modules)


if __name__ == "__main__":
    main()

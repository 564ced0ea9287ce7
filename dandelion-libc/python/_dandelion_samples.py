"""Puts popular libraries through their common operations, on data of our own, to fill their caches.

A sample may change nothing that a script can tell: no setting, no registry and no generator.
"""

import io
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import _dandelion

TABLE = b"day,name,count,price\n2001-02-03,a,1,0.5\n2001-03-04,b,2,\n2001-03-05,a,3,2.5\n"


def event_loop(asyncio: Any) -> None:
    # Not `asyncio.run`, after which `get_event_loop` would fail.
    loop = asyncio.SelectorEventLoop()
    try:
        loop.run_until_complete(asyncio.wait_for(asyncio.sleep(0), None))
    finally:
        loop.close()


def arrays(numpy: Any) -> None:
    for kind in (float, int):
        row = numpy.array([b"1", b"2", b"3"], dtype=kind)
        square = numpy.outer(row, row) + numpy.eye(3, dtype=kind)
        for each in (
            row,
            square @ row,
            square @ square,
            numpy.sqrt(row),
            numpy.exp(row - row.max()),
        ):
            str(each * 2 / each.sum() - each.mean() + each.std()), each[each > each.min()].tolist()
        numpy.unique(row), numpy.percentile(row, 50), numpy.median(row), row.argmax(), row.round(1)


def frames(pandas: Any) -> None:
    frame = pandas.read_csv(io.BytesIO(TABLE))
    frame["total"] = frame["count"] * frame["price"].fillna(0)
    groups = frame.groupby("name")
    for column in ("count", "total"):
        groups[column].sum().round(1).to_json(), groups[column].mean().to_dict()
    frame[frame["count"] > 1].sort_values("total").to_csv(index=False)


def more_frames(pandas: Any) -> None:
    frame = pandas.read_csv(io.StringIO(TABLE.decode()))
    frame["day"] = pandas.to_datetime(frame["day"]).dt.strftime("%Y-%m")
    frame.groupby("name").agg({"count": ["sum", "max"], "price": "mean"}).reset_index()
    frame.pivot_table("count", "day", "name", aggfunc="sum").to_string()
    frame.merge(frame, on="name").describe().to_dict()
    pandas.concat([frame, pandas.DataFrame(frame.to_dict("records"))]).to_json(orient="records")
    frame["name"].str.upper().value_counts()


def chart(figure: Any) -> None:
    picture = figure.Figure(figsize=(2, 2))
    axes = picture.subplots()
    axes.plot([0, 1], label="a"), axes.bar(["a"], [1]), axes.set_title("a"), axes.legend()
    picture.savefig(io.BytesIO(), format="png")


# Each module, a sample for it, and how often to run that.
SAMPLES: list[tuple[str, Callable[[Any], object], int]] = [
    ("_strptime", lambda module: module._strptime_time("2001-02-03", "%Y-%m-%d"), 1),
    ("mimetypes", lambda module: module.guess_type("a.txt"), 1),
    ("asyncio", event_loop, 10),
    ("numpy", arrays, 10),
    ("pandas", more_frames, 2),
    ("pandas", frames, 20),
    ("PIL.Image", lambda module: (module.preinit(), module.init()), 1),
    ("matplotlib.figure", chart, 1),
]


def run_samples(is_imported: Callable[[str], bool]) -> None:
    if _dandelion.has_calls():
        from _dandelion_calls import CLIENTS

        SAMPLES.extend(CLIENTS)
    logging = sys.modules.get("logging")
    level = logging and logging.root.manager.disable
    if logging:
        logging.disable()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, sample, runs in SAMPLES:
            with suppress(Exception):
                for _ in range(runs if is_imported(name) else 0):
                    sample(sys.modules[name])
    if logging:
        logging.disable(level)

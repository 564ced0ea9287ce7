"""Operates an app from the console, behind TLS and a proxy with a path prefix."""

import json
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path

import proxy
from browser import HOSTILE, group, invoke, picture, region, run, sign_in, tile
from playwright.sync_api import expect

ADDRESS, PROCESS, LONG = sys.argv[1:]
BASE = proxy.start(ADDRESS, "certificate")
ASYNC = {"Prefer": "respond-async"}


def ask(method, path, body=b"", headers=None):
    worker = HTTPConnection(ADDRESS, timeout=60)
    worker.request(
        method, f"/v1/{path}", body, {"Authorization": "Bearer a-token", **(headers or {})}
    )
    return worker.getresponse().read()


def go(page, path, title):
    page.goto(f"{BASE}/#/{path}")
    expect(page.locator("h1")).to_have_text(title)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def the_median_is_within_a_tenth(page):
    with ThreadPoolExecutor(9) as pool:
        list(pool.map(lambda _: ask("POST", "invoke/nap", b"555ms"), range(9)))
    times = sorted(it["seconds"] for it in json.loads(ask("GET", "traces?name=nap"))["traces"])
    go(page, "", "This worker needs a token")
    sign_in(page, "a-token")
    shown, unit = tile(page, "Median since").locator(".value").inner_text().split()
    assert abs(float(shown) / {"ms": 1000, "s": 1}[unit] / times[4] - 1) < 0.1, (shown, times)


def logs_are_followed_filtered_and_lead_to_their_runs(page):
    ask("POST", "invoke/say", "".join(f"line {number}\n" for number in range(250)).encode())
    go(page, "logs", "Logs")
    lines = page.get_by_role("log").locator("bdi")
    expect(lines).to_have_count(200)
    ask("POST", "invoke/say", f"!{HOSTILE}".encode())
    expect(lines.last).to_have_text(f"!{HOSTILE}")
    expect(lines.last).to_be_in_viewport()
    picture(page, "logs")
    press(page, "Earlier lines")
    expect(lines).to_have_count(251)
    page.get_by_label("Text").fill("hacked")
    expect(lines).to_have_count(1)
    page.get_by_role("log").get_by_role("link").first.click()
    expect(page.locator(".problem")).to_contain_text("exit code 3")
    expect(page.locator("main")).to_contain_text("dandelion replay")
    expect(region(page, "Log").locator("bdi")).to_have_text([f"!{HOSTILE}"])


def a_run_is_found_among_many_and_signalled_or_cancelled(page):
    first, second = (json.loads(ask("POST", "invoke/approve", headers=ASYNC))["id"] for _ in "ab")
    asleep = json.loads(ask("POST", "invoke/nap", b"1h", ASYNC))["id"]
    for _ in range(150):
        ask("POST", "invoke/say", headers=ASYNC)
    go(page, "durable", "Durable runs")
    page.get_by_label("Only unfinished").check()
    expect(page.locator("tbody code")).to_have_text([asleep, second, first])
    expect(page.locator("tbody .badge")).to_have_text(
        [re.compile("^asleep until"), *["awaits a signal"] * 2]
    )
    picture(page, "durable")
    page.get_by_role("link", name="approve").last.click()
    expect(page.get_by_label("Name")).to_have_value("answer")
    picture(page, "awaiting")
    page.get_by_label("Data").fill("yes")
    press(page, "Send")
    expect(group(page, "Output answer").locator("pre")).to_have_text("yes")
    go(page, f"durable/{asleep}", "nap")
    press(page, "Cancel")
    expect(page.locator(".heading .badge")).to_have_text("cancelled")

    go(page, "runs?name=approve", "Runs")
    expect(page.locator("tbody .badge")).to_have_text(["succeeded", re.compile("^asleep until")])
    page.get_by_label("Name or id").fill(asleep)
    expect(page.locator("tbody .badge")).to_have_text(["cancelled"])
    page.get_by_label("Name or id").fill("nap")
    page.get_by_label("Duration").select_option("100ms")
    expect(page.locator("tbody .badge")).to_have_text(["succeeded"] * 9)


def a_slow_call_is_named_after_many_quick_ones(page):
    go(page, "catalog/late", "late")
    invoke(page, "succeeded")
    output = group(page, "Output pieces")
    press(output, "Show more")
    expect(output.locator("figure")).to_have_count(200)
    with page.expect_download() as download:
        press(output, "Save all as JSON")
    assert len(json.loads(download.value.path().read_text())["pieces"]) == 1200
    page.get_by_role("link", name="Trace", exact=True).click()
    expect(region(page, "Where the time went")).to_contain_text("I/O in system_Sleep, on line 3")
    go(page, "catalog", "Catalog")


def the_waits_of_a_function_are_on_its_timeline(page):
    go(page, "catalog/waiter", "waiter")
    invoke(page, "succeeded")
    page.get_by_role("link", name="Trace", exact=True).click()
    expect(page.locator(".track .asleep")).to_have_count(3)
    expect(page.locator(".callee.inner .name")).to_have_text(["say", "system_Sleep"])
    expect(page.locator(".legend")).to_contain_text(re.compile("I/O .*Asleep "))


def a_form_keeps_its_input_and_names_the_true_cause(page):
    go(page, "catalog/say", "say")
    text = "!" + "noise\n" * 500 + "the cause"
    page.get_by_role("textbox", name="stdin").fill(text)
    invoke(page, "failed")
    end = page.locator(".problem pre")
    assert end.evaluate("it => it.scrollHeight > it.clientHeight && it.scrollTop === 0")
    page.locator(".problem").get_by_role("link", name="Trace").click()
    expect(region(page, "Timeline")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("textbox", name="stdin")).to_have_value(text)
    picture(page, "failure")

    Path("input.txt").write_text("one")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Use files").click()
    chooser.value.set_files("input.txt")
    invoke(page, "succeeded")
    Path("input.txt").write_text("edited")
    os.utime("input.txt", (0, 1e9))
    invoke(page, "failed")
    expect(page.locator(".problem")).to_contain_text("input.txt has changed")

    go(page, "catalog/nap", "nap")
    # The proxy would not pass on that its client has gone.
    worker = HTTPConnection(ADDRESS, timeout=0.5)
    worker.request("POST", "/v1/invoke/nap", b"1m", {"Authorization": "Bearer a-token"})
    try:
        worker.getresponse()
    except TimeoutError:
        worker.close()
    expect(region(page, "Recent runs").locator("tbody tr").first).to_contain_text(
        re.compile("cancelled.*stopped waiting")
    )


def an_app_is_rolled_back(page):
    go(page, "apps", "Apps")
    expect(region(page, "Routes").locator("tbody tr")).to_have_text(
        [re.compile("/new.*say.*public")]
    )
    page.get_by_role("link", name="shop").click()
    press(region(page, "Versions"), "Roll back")
    expect(region(page, "Routes").locator("tbody tr")).to_have_text(
        [re.compile("/old.*needs a token")]
    )
    expect(region(page, "Versions").locator("tbody tr").first).to_contain_text(
        re.compile("rollback to 1.*current")
    )


def state_is_shown_and_dead_letters_are_redelivered(page):
    for mail in (HOSTILE.encode(), b"\xff"):
        ask("POST", "queues/a%2Fmail.dead/messages", mail)
    ask("PUT", "json/count", b'{"n":9007199254740993}')
    ask("POST", "books/orders/records?tag=new", b"two pears")
    go(page, "state", "State")
    picture(page, "state")
    for name, text in (("count", "9007199254740993"), ("orders", "two pears")):
        page.get_by_role("link", name=name).click()
        expect(page.locator("pre")).to_contain_text(text)
        page.go_back()
    page.get_by_role("link", name="a/mail.dead").click()
    expect(page.locator("pre")).to_have_text(HOSTILE)
    picture(page, "dead")
    press(page.locator("figure").first, "Redeliver")
    expect(page.locator("figure")).to_have_count(1)
    press(page, "Redeliver all")
    expect(region(page, "Messages")).to_contain_text("No messages")
    page.get_by_role("link", name="a/mail", exact=True).click()
    expect(page.locator("figure")).to_have_count(2)


def a_long_name_fits_a_narrow_window(page):
    trace = json.loads(ask("POST", f"invoke/{LONG}", b"!"))["trace"]
    for width in (360, 800):
        page.set_viewport_size({"width": width, "height": 700})
        pages = {
            "runs": "Runs",
            "catalog": "Catalog",
            "logs": "Logs",
            "apps/shop": "shop",
            f"runs/{trace}": LONG,
        }
        for path, title in pages.items():
            go(page, path, title)
            picture(page, f"narrow-{width}-{title[:8]}")
            widths = "all => all.every(it => it.scrollWidth <= it.clientWidth)"
            assert page.locator("html, .scroll").evaluate_all(widths), (width, path)
        ticks = [it.bounding_box() for it in page.locator(".ticks span:visible").all()]
        assert len(ticks) > 1 and all(a["x"] + a["width"] < b["x"] for a, b in pairwise(ticks)), (
            ticks
        )


def a_hung_worker_is_reported(page):
    os.kill(int(PROCESS), signal.SIGSTOP)
    try:
        page.get_by_role("link", name="Catalog").click()
        expect(page.locator("main")).to_have_text("Loading…")
        expect(page.locator(".problem")).to_contain_text("may be stopped or frozen")
    finally:
        os.kill(int(PROCESS), signal.SIGCONT)


STEPS = [
    the_median_is_within_a_tenth,
    logs_are_followed_filtered_and_lead_to_their_runs,
    a_run_is_found_among_many_and_signalled_or_cancelled,
    a_slow_call_is_named_after_many_quick_ones,
    the_waits_of_a_function_are_on_its_timeline,
    a_form_keeps_its_input_and_names_the_true_cause,
    an_app_is_rolled_back,
    state_is_shown_and_dead_letters_are_redelivered,
    a_long_name_fits_a_narrow_window,
    a_hung_worker_is_reported,
]

run(STEPS, [BASE])

"""Uses the console in headless Chromium, against the workers that mod.rs has started."""

import json
import re
import sys
import urllib.request
from itertools import pairwise

from browser import HOSTILE, group, invoke, region, run, sign_in, tile
from playwright.sync_api import expect

WORKER, OPEN_WORKER, SLOW_URL = sys.argv[1:]


def go(page, path, title):
    page.goto(f"{WORKER}/#/{path}")
    expect(page.locator("h1")).to_have_text(title)


def switch_to(page, token):
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, token)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def open_latest_run(page, how_many):
    runs = region(page, "Recent runs").locator("tbody a")
    expect(runs).to_have_count(how_many)
    runs.first.click()


def post(name, headers):
    headers = {"Authorization": "Bearer acme-token", **headers}
    request = urllib.request.Request(f"{WORKER}/v1/invoke/{name}", b"hi", headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=20) as reply:
        return reply.read()


def a_worker_without_tokens_asks_for_none(page):
    policy = page.goto(OPEN_WORKER).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy, policy
    assert "unsafe" not in policy, policy
    expect(region(page, "Busiest")).to_contain_text("Nothing has run yet")
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
    page.get_by_role("link", name="Catalog").click()
    expect(page.locator("main")).to_contain_text("Nothing is registered")


def the_token_is_asked_for_and_kept_in_the_tab(page):
    go(page, "catalog", "This worker needs a token")
    sign_in(page, "naïve")
    expect(page.get_by_role("alert")).to_contain_text("ASCII")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    sign_in(page, "acme-token")
    expect(page.locator(".caller")).to_contain_text("Tenant acme")
    page.reload()
    expect(region(page, "Compositions").get_by_role("link")).to_have_text(["doomed", "gather"])
    assert page.evaluate("localStorage.length + document.cookie.length") == 0
    page.get_by_label("Filter").fill("REM")
    expect(region(page, "Functions").get_by_role("link")).to_have_text(["remember"])


def text_and_files_come_back_unchanged(page):
    go(page, "catalog/echo", "echo")
    text = f"{HOSTILE}\nsecond line"
    page.get_by_role("textbox", name="stdin").fill(text)
    invoke(page, "succeeded")
    output = group(page, "Output stdout")
    assert output.locator("pre").text_content() == text
    expect(output.locator(".name")).to_have_text(["stdout"])

    data, name = bytes(range(256)), "<img src=x onerror=hacked=1>.bin"
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Use files").click()
    chooser.value.set_files({"name": name, "mimeType": "text/html", "buffer": data})
    expect(group(page, "Input stdin")).to_contain_text(f"{name} (256 B)")
    invoke(page, "succeeded")
    expect(output.locator("figcaption")).to_contain_text(f"{name}256 B · binary")
    with page.expect_download() as download:
        output.get_by_role("button", name="Download").click()
    assert download.value.path().read_bytes() == data


def a_slow_run_says_why(page):
    go(page, "catalog/gather", "gather")
    graph = region(page, "Graph")
    names = ["urls", "system_HTTPGet", "remember", "pages"]
    expect(graph.locator(".node")).to_have_count(4)
    expect(graph.locator(".edge")).to_have_count(3)
    boxes = [graph.locator(".node").get_by_text(name, exact=True).bounding_box() for name in names]
    assert all(a["y"] + a["height"] < b["y"] for a, b in pairwise(boxes))
    expect(graph).to_contain_text("for each in urls")

    page.get_by_role("textbox", name="urls").fill(SLOW_URL)
    invoke(page, "succeeded")
    invoke(page, "cache hit")
    open_latest_run(page, 2)
    expect(region(page, "Where the time went")).to_contain_text("I/O in system_HTTPGet, on line 3")
    rows = region(page, "Timeline").locator("summary")
    expect(rows).to_have_text([re.compile("system_HTTPGet.*I/O"), re.compile("cache hit.* → 6 B")])
    fetch, hit = (page.locator(f".track .{kind}").bounding_box() for kind in ("io", "cached"))
    assert fetch["width"] > page.locator(".track").first.bounding_box()["width"] / 2
    assert hit["x"] >= fetch["x"] + fetch["width"] - 1

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 1280, "height": 720})


def a_failed_run_shows_its_step_and_standard_error(page):
    go(page, "catalog/doomed", "doomed")
    expect(region(page, "Graph").locator(".constant")).to_contain_text("<img src=x")
    expect(region(page, "Graph").locator(".edge.after")).to_have_count(1)
    expect(region(page, "Text")).to_contain_text("<script>window.hacked = 1</script>")
    page.get_by_role("textbox", name="words").fill(HOSTILE)
    page.get_by_role("textbox", name="url").fill(f"{SLOW_URL}stuck")
    invoke(page, "failed")
    expect(page.locator(".problem pre")).to_have_text(HOSTILE)

    open_latest_run(page, 1)
    failed = region(page, "Timeline").locator("details", has=page.locator(".track .failed"))
    expect(failed.locator("summary")).to_contain_text(re.compile("complain.*(mmu|mpk)"))
    expect(failed.locator(".critical")).to_have_count(1)
    expect(page.locator("summary", has_text="system_HTTPGet")).to_contain_text("stopped")
    failed.locator("summary").press("Enter")
    expect(failed.locator("pre")).to_be_visible()
    expect(page.locator("pre")).to_have_text([HOSTILE, HOSTILE])
    expect(page.locator(".problem")).to_contain_text(re.compile("complain failed.*exit code 3"))
    page.get_by_role("link", name="line 5 of doomed").click()
    expect(page.locator(".marked")).to_have_text("never = complain(copy)")

    go(page, "runs", "Runs")
    expect(page.locator("tbody tr")).to_have_count(5)
    page.get_by_label("Only failures").check()
    expect(page.locator("tbody a")).to_have_text(["doomed"])
    page.goto(f"{WORKER}/#/catalog/{HOSTILE}")
    expect(page.locator(".problem")).to_contain_text("not_found")


def rates_follow_the_load(page):
    go(page, "", "Overview")
    for _ in range(20):
        post("echo", {})
    expect(tile(page, "Runs a second")).to_contain_text("25 in all")
    expect(tile(page, "Runs a second").locator(".value")).to_have_text(re.compile("[1-9]"))
    expect(tile(page, "Failures a second")).to_contain_text("1 in all")
    expect(tile(page, "Median latency").locator(".value")).to_have_text(re.compile(r"\d [µm]?s"))
    expect(region(page, "Rate").locator("path.compute")).to_have_attribute("d", re.compile("^M"))
    expect(region(page, "Busiest").locator("tbody a").first).to_have_text("echo")
    expect(region(page, "Latest failures")).to_contain_text("function_exit")


def durable_runs_show_their_outputs(page):
    run = json.loads(post("echo", {"Prefer": "respond-async"}))
    go(page, "durable", "Durable runs")
    page.get_by_role("link", name="echo").click()
    expect(page.locator(".heading")).to_contain_text(run["id"])
    expect(group(page, "Output stdout").locator("pre")).to_have_text("hi")


def other_tenants_see_none_of_it(page):
    for token, who in [("zeta-token", "Tenant zeta"), ("root-token", "Default tenant")]:
        switch_to(page, token)
        expect(page.locator(".caller")).to_contain_text(who)
        go(page, "", "Overview")
        expect(tile(page, "Runs a second").locator("dd").last).to_have_text("0 in all")
        expect(region(page, "Latest failures")).to_contain_text("No recent failures")
        go(page, "catalog", "Catalog")
        expect(page.locator("main")).to_contain_text("Nothing is registered")


def an_invoke_token_can_only_invoke(page):
    switch_to(page, "acme-caller")
    expect(page.locator("h1")).to_have_text("This token may only invoke")
    page.get_by_label("Name", exact=True).fill("echo")
    page.keyboard.press("Enter")
    page.get_by_role("textbox", name="stdin").fill("by keyboard")
    page.keyboard.press("Control+Enter")
    expect(group(page, "Output stdout").locator("pre")).to_have_text("by keyboard")


STEPS = [
    a_worker_without_tokens_asks_for_none,
    the_token_is_asked_for_and_kept_in_the_tab,
    text_and_files_come_back_unchanged,
    a_slow_run_says_why,
    a_failed_run_shows_its_step_and_standard_error,
    rates_follow_the_load,
    durable_runs_show_their_outputs,
    other_tenants_see_none_of_it,
    an_invoke_token_can_only_invoke,
]


run(STEPS, [WORKER, OPEN_WORKER])

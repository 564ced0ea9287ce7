"""Uses the link shortener at the given URL in headless Chromium."""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

BASE = sys.argv[1]
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
    page = browser.new_page()
    page.goto(BASE)
    for address in ("<img src=x>", f"{BASE}/?<b>é</b>"):
        page.get_by_label("Address").fill(address)
        page.get_by_role("button", name="Shorten").click()
        expect(page.get_by_text(address)).to_be_visible(timeout=60_000)
    assert page.locator("img, b").count() == 0
    page.get_by_role("link").click()
    expect(page.get_by_role("cell", name="1", exact=True)).to_be_visible(timeout=60_000)
    assert page.url.startswith(f"{BASE}/?%3Cb%3E"), page.url
    print("passed")

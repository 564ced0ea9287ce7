"""Runs steps in headless Chromium. With DANDELION_SCREENSHOTS, it leaves pictures in that folder."""

import os
import shutil

from playwright.sync_api import expect, sync_playwright

HOSTILE = "</pre><img src=x onerror=hacked=1><script>hacked=1</script> &amp; é"
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def group(page, name):
    return page.get_by_role("group", name=name, exact=True)


def tile(page, name):
    return page.locator(".tiles > div", has_text=name)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def invoke(page, outcome):
    page.get_by_role("button", name="Invoke").click()
    expect(region(page, "Invoke").get_by_role("status")).to_contain_text(outcome)


def picture(page, name):
    if folder := os.environ.get("DANDELION_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def run(steps, bases):
    """Every request must be to one of the `bases`."""
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(ignore_https_errors=True)
        urls, errors, messages = [], [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: messages.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        for step in steps:
            step(page)
            picture(page, step.__name__)
            assert page.evaluate("window.hacked") is None, step
            assert page.locator("main :is(img, script)").count() == 0, step
            assert not errors, (step, errors)
        browser.close()
    # The browser logs each 4xx of ours. Anything else, such as a breach of the policy, is a fault.
    assert all("status of 4" in text for text in messages), messages
    assert urls and all(url.startswith(tuple(f"{it}/" for it in bases)) for url in urls), urls
    assert not [url for url in urls if "-token" in url]
    print("all passed")

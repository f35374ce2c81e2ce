"""Walks through the console in headless Chromium. tests/e2e/console.rs sets the scene and runs it.

With SCREENSHOTS set to a folder, it leaves a picture of every page there: light, dark and on a phone.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

HUB, KEY, RECEIVER, PLUGIN, MARKUP = sys.argv[1:]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
expect.set_options(timeout=60_000)


def inspect(name):
    """No text has become markup, every control has a label, and nothing is wider than a phone."""
    assert page.locator("main :is(script, img)").count() == 0, name
    unlabelled = "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]"
    assert page.evaluate(f"{unlabelled}.every(control => control.labels.length > 0)"), name
    for look, size, scheme in [
        ("phone", PHONE, "light"),
        ("dark", DESKTOP, "dark"),
        ("light", DESKTOP, "light"),
    ]:
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(
                path=Path(folder) / f"{name}-{look}.png", full_page=True, caret="initial"
            )
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], (name, look)


def press(name):
    """By keyboard."""
    control = page.get_by_role("button", name=name, exact=True).or_(
        page.get_by_role("link", name=name, exact=True)
    )
    with page.expect_navigation():
        control.first.press("Enter")


def sees(text):
    expect(page.locator("main")).to_contain_text(text)


def reload_until(text):
    for _ in range(600):
        if text in page.locator("main").inner_text():
            return
        page.wait_for_timeout(100)
        page.reload()
    sees(text)


def create():
    press("Plugins")
    page.get_by_label("File").first.set_input_files(PLUGIN)
    press("Upload")
    sees("json-filter")
    inspect("plugins")
    press("Catalog")
    inspect("catalog")
    press("Subscriptions")
    inspect("subscriptions-empty")

    press("New subscription")
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("transaction.posted@1").check()
    page.locator("[name=sql]").fill("subject LIKE 'br-%' AND")
    page.get_by_label("Send only if").select_option("json-filter")
    page.get_by_label("Its config").first.fill('{"pointer": "/amount", "gte": "1000.00"}')
    page.get_by_label("URL", exact=True).fill(RECEIVER)
    page.locator("[name='webhook.headers']").fill("X-Token: header-secret")
    page.get_by_text("Ordering, limits and retries").click()
    page.get_by_label("Retry after").fill("")
    press("Preview")
    expect(page.get_by_role("alert")).to_contain_text("at character 24")
    inspect("editor-refused")
    page.locator("[aria-invalid]").fill("subject LIKE 'br-%'")
    press("Preview")
    sees("1 of these 3 recent events would be sent")
    assert "header-secret" not in page.content()
    page.locator(".trial summary").first.click()
    inspect("editor")
    press("Create")
    assert page.get_by_label("Signing secret").input_value().startswith("whsec_")
    inspect("secret")
    press("Go to the subscription")
    inspect("subscription-empty")


def replay(which):
    press("Replay")
    page.get_by_label("Which events").select_option(label=which)
    press("Start the replay")
    sees("done")
    inspect("replay")
    press("See the deliveries")


def mend():
    replay("All")
    reload_until("the receiver answered 500")
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    inspect("subscription-failing")
    page.get_by_label("Status").select_option("failed")
    press("Filter")
    page.get_by_role("link", name=re.compile("#")).click()
    expect(page.locator(".attempt pre")).to_have_text(MARKUP)
    sees(f'"description": "{MARKUP}"')
    inspect("delivery")
    press("Retry now")
    expect(page.locator(".attempt")).to_have_count(2)

    press(MARKUP)
    press("Edit")
    page.get_by_label("URL", exact=True).fill(f"{RECEIVER}/mended")
    press("Save")
    press("Ping")
    sees("HTTP 204")
    inspect("ping")
    press("Back to the subscription")
    replay("Only those whose last delivery failed")
    reload_until("healthy")
    inspect("subscription")

    press("Pause")
    sees("Paused")
    press("Resume")
    press("Rotate secret")
    inspect("rotate")
    press("Make a new secret")
    sees("The earlier secret also signs")
    press("Subscriptions")
    inspect("subscriptions")
    press(MARKUP)
    press("Delete")
    inspect("delete")


def operate():
    for section, text in [
        ("Status", "lerian.streaming.ledger"),
        ("Producers", "transaction.posted has no description"),
        ("Drift", "lerian.streaming.cards"),
        ("Dead letters", "no leader for partition 3"),
        ("Rejected", "is missing"),
    ]:
        press(section)
        reload_until(text)
        for summary in page.locator("main summary").all()[:1]:
            summary.click()
        inspect(section.lower().replace(" ", "-"))
    press("Take it in again")
    expect(page.get_by_role("alert")).to_contain_text("still rejected")


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
    page, complaints = browser.new_page(viewport=DESKTOP), []
    page.set_default_timeout(60_000)
    page.on("dialog", lambda dialog: complaints.append(dialog.message))
    page.on(
        "console",
        lambda line: "Content Security Policy" in line.text and complaints.append(line.text),
    )
    page.goto(f"{HUB}/console")
    inspect("sign-in")
    page.get_by_label("API key").fill(f" {KEY} ")
    press("Sign in")
    create()
    mend()
    operate()
    page.goto(f"{HUB}/console/nowhere")
    inspect("not-found")
    press("Sign out")
    page.goto(f"{HUB}/console/subscriptions")
    sees("Sign in")
    assert not complaints, complaints

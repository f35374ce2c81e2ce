"""What the walks through the console share: headless Chromium, the hub's API and a receiver.

tests/e2e/console/ sets each scene and runs its walk. With SCREENSHOTS set to a folder, a walk leaves a
picture of every page there: light, dark and on a phone.
"""

import json
import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from playwright.sync_api import expect, sync_playwright

HUB, KEY = os.environ["HUB"], os.environ["KEY"]
AXE = (Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js").read_text()
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# The ordinary words in a table that lie on two lines.
BROKEN_WORDS = """() => [...document.querySelectorAll("th, td, td *")].flatMap(cell => [...cell.childNodes]).flatMap(node =>
    [...(node.data ?? "").matchAll(/(?<!\\S)[A-Za-z]{2,20}(?!\\S)/g)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index), range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(word => word[0]))"""
PATIENCE = int(os.environ.get("HUB_TEST_PATIENCE", "90"))
expect.set_options(timeout=PATIENCE * 1000)


def api(method, path, body=None, key=KEY):
    kind = "application/cloudevents+json" if path == "/v1/events" else "application/json"
    data = (
        body.encode()
        if isinstance(body, str)
        else None
        if body is None
        else json.dumps(body).encode()
    )
    request = Request(
        HUB + path, data, {"Authorization": f"Bearer {key}", "Content-Type": kind}, method=method
    )
    try:
        with urlopen(request) as response:
            return json.loads(response.read() or "null")
    except HTTPError as error:
        raise AssertionError(f"{method} {path} {body}: {error.read()}") from None


def publish(number, key=KEY, **more):
    event = {
        "specversion": "1.0",
        "id": f"e{number}",
        "source": "ledger",
        "type": "transaction.posted",
    }
    api("POST", "/v1/events", event | {"data": {"amount": "25.00", "pin": 1234}} | more, key)


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


class Receiver:
    """Answers with `status`, and keeps each request's headers, event and answer."""

    def __init__(self):
        self.status, self.got = 204, []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = receiver.status
                receiver.got.append((self.headers, event, status))
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.server_port}"

    def taken(self):
        return [event["id"] for _, event, status in self.got if status < 300]


class User:
    """Works a page, or a frame in one, by keyboard."""

    def __init__(self, page):
        self.page, self.times_asked = page, 0

    def open(self, path):
        self.page.goto(f"{HUB}/console/{path}")

    def sign_in(self, key=KEY):
        self.open("sign-in")
        self.fill("API key", f" {key} ")
        self.press("Sign in")

    def unfold(self):
        self.page.locator(".fold").evaluate_all("all => all.forEach(fold => fold.open = true)")

    def field(self, label):
        self.unfold()
        labels = self.page.locator("label:visible").filter(
            has=self.page.get_by_text(label, exact=True)
        )
        return labels.locator("input, select, textarea").first

    def fill(self, label, text):
        self.field(label).fill(text)

    def tick(self, label):
        self.field(label).press("Space")

    def control(self, name):
        by_role = [
            self.page.get_by_role(role, name=name, exact=True) for role in ("button", "link")
        ]
        return by_role[0].or_(by_role[1]).first

    def press(self, name):
        """The key comes up only afterwards: Chromium never confirms one that meets a frame's change of page."""
        control = self.control(name)
        keyboard = control.page.keyboard
        is_change = control.evaluate("control => control.form?.hasAttribute('data-change')")
        control.focus()
        if is_change:
            keyboard.down("Enter")
            self.settle()
        else:
            with self.page.expect_navigation():
                keyboard.down("Enter")
        keyboard.up("Enter")

    def settle(self):
        self.page.locator("[aria-busy]").wait_for(state="detached")
        self.page.wait_for_function("() => document.readyState === 'complete'")

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def text(self):
        return self.page.locator("main").inner_text()

    def reload_until(self, text):
        until(lambda: text in self.text() or self.page.reload() and False)

    def faults(self):
        """Each message that stands at a control that can be seen, by its label."""
        labels = self.page.locator("label:visible:has(.fault)").all()
        return {
            label.locator("span").inner_text(): label.locator(".fault").inner_text()
            for label in labels
        }

    def inspect(self, name):
        """No text has become markup, axe finds nothing serious, and nothing is wider than a phone."""
        page = self.page
        assert page.locator("main :is(script, img)").count() == 0, name
        if not page.evaluate("() => 'axe' in window"):
            page.evaluate(AXE)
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
            assert page.evaluate("() => document.documentElement.scrollWidth") <= size["width"], (
                name,
                look,
            )
            if look == "light":
                assert not (broken := page.evaluate(BROKEN_WORDS)), (name, broken)
            else:
                options = {"preload": False, "resultTypes": ["violations"]} | (
                    {"runOnly": ["color-contrast"]} if look == "dark" else {}
                )
                found = page.evaluate(
                    "options => axe.run(options).then(result => result.violations)", options
                )
                serious = [
                    (one["id"], one["nodes"][0]["html"])
                    for one in found
                    if one["impact"] in ("serious", "critical")
                ]
                assert not serious, (name, look, serious)


@contextmanager
def browse():
    """A browser that blocks third-party cookies. An alert, an exception or a breach of the policy fails the walk."""
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as profile:
        (Path(profile) / "Default").mkdir()
        (Path(profile) / "Default/Preferences").write_text(
            '{"profile": {"cookie_controls_mode": 1}}'
        )
        context = playwright.chromium.launch_persistent_context(
            profile, executable_path=shutil.which("chromium"), args=FLAGS, viewport=DESKTOP
        )
        context.set_default_timeout(PATIENCE * 1000)
        page, complaints = context.pages[0], []
        user = User(page)

        def answer(dialog):
            if dialog.type == "beforeunload":
                user.times_asked += 1
            else:
                complaints.append(dialog.message)
            dialog.accept()

        page.on("dialog", answer)
        page.on("pageerror", complaints.append)
        is_breach = lambda text: "Content Security Policy" in text and "frame-ancestors" not in text
        page.on("console", lambda line: is_breach(line.text) and complaints.append(line.text))
        try:
            yield user
        except Exception:
            print(page.url, page.locator("body").inner_text())
            raise
        context.close()
        assert not complaints, complaints

"""A merchant's whole life on the hub, as a payments platform would drive it, over HTTP alone.

STREAMING_HUB_API_KEY=... python merchant.py http://127.0.0.1:8080

The key needs the `manage` scope, and the hub the bundled plugin `redact`. `make dev` has both.
"""

import argparse
import json
import os
import sys
import time
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import Queue
from threading import Thread
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import Request, urlopen

PATIENCE_SECONDS = 60


class Hub:
    """The hub's API, as the holder of one key."""

    def __init__(self, url: str, key: str) -> None:
        self.url, self.key = url, key

    def call(self, method: str, path: str, body: Any = None, expect: int | None = None) -> Any:
        kind = "application/cloudevents+json" if path == "/v1/events" else "application/json"
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        try:
            with urlopen(Request(self.url + path, data, headers, method=method)) as response:
                status, text = response.status, response.read()
        except HTTPError as error:
            status, text = error.code, error.read()
        if status != expect and (expect or status >= 400):
            sys.exit(f"{method} {path} got {status}: {text.decode()}")
        return json.loads(text or "null")

    def until(self, path: str, holds: Callable[[Any], bool]) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not holds(answer := self.call("GET", path)):
            if time.monotonic() > deadline:
                sys.exit(f"gave up waiting for {path}: {answer}")
            time.sleep(0.2)
        return answer

    def new_key(self, tenant: str, scope: str, name: str) -> "Hub":
        request = {"tenant": tenant, "scopes": [scope], "name": name}
        return Hub(self.url, self.call("POST", "/admin/keys", request)["key"])


def start_receiver(received: Queue[Any]) -> str:
    """Stands for the merchant's server. Returns its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            received.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/hook"


def payment(number: int, kind: str = "transaction.posted") -> dict[str, Any]:
    return {
        "specversion": "1.0",
        "id": f"payment-{number}",
        "source": "ledger",
        "type": kind,
        "subject": f"customer-{number}",
        "data": {"amount": "25.00", "internal": {"risk_score": 87}},
    }


def live(platform: Hub, tenant: str) -> None:
    account, received = f"/admin/tenants/{tenant}", Queue[Any]()

    # 1. Onboard.
    redact = {"plugin": "redact", "config": {"remove": ["/internal"]}}
    platform.call(
        "PUT", account, {"name": "Acme", "types": ["transaction.*"], "transform": [redact]}
    )
    merchant = platform.new_key(tenant, "tenant", "Acme's own")
    ledger = platform.new_key(tenant, "producer", "our ledger")
    sink = {"kind": "webhook", "url": start_receiver(received)}
    merchant.call("POST", "/v1/subscriptions", {"types": ["*"], "sink": sink})
    print("onboarded", tenant)

    # 2. Confine. The merchant asked for every type, and gets what the rules allow.
    ledger.call("POST", "/v1/events", payment(0, "risk.assessed"))
    ledger.call("POST", "/v1/events", payment(1))
    event = received.get(timeout=PATIENCE_SECONDS)
    print("received", event["id"], json.dumps(event["data"]))

    # 3. Support.
    support = platform.new_key(tenant, "read", "support desk")
    found = support.call("GET", "/v1/stored-events?subject=customer-1")["items"][0]
    path = f"/v1/stored-events/{found['ref']}"
    story = support.until(path, lambda event: event["deliveries"][0]["status"] != "pending")
    print("support sees", story["event"]["id"], story["deliveries"][0]["status"])

    # The merchant can see the same for itself, in a frame on the platform's own site.
    portal = platform.call("POST", f"{account}/portal", {"expires": "1h"})["url"]
    print(f'embed <iframe src="{urljoin(platform.url, portal)}" title="Webhooks"></iframe>')

    # 4. Suspend, and watch the backlog grow. Nothing is lost.
    platform.call("POST", f"{account}/suspend")
    merchant.call("GET", "/v1/subscriptions", expect=403)
    time.sleep(5)  # Every replica has the change by then.
    ledger.call("POST", "/v1/events", payment(2))
    for row in platform.call("GET", "/admin/tenants?sort=backlog")["items"]:
        print("watching", row["tenant"], row["status"], "backlog", row["backlog"])
    platform.call("POST", f"{account}/resume")
    print("after the suspension", received.get(timeout=PATIENCE_SECONDS)["id"])

    # 5. Erase one customer.
    erasure = platform.call("POST", f"{account}/erasures", {"subject": "customer-1"})
    path = f"{account}/erasures/{erasure['id']}"
    print("erased", platform.until(path, lambda erasure: erasure["status"] == "done")["erased"])
    print("found afterwards", len(support.call("GET", "/v1/stored-events?id=payment-1")["items"]))
    print("duplicates when sent again", ledger.call("POST", "/v1/events", payment(1))["duplicates"])

    # 6. Delete.
    platform.call("DELETE", account)
    platform.until(account, lambda account: account["status"] == "deleted")
    merchant.call("GET", "/v1/subscriptions", expect=401)
    print("deleted", tenant)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub")
    url = parser.parse_args().hub.strip().rstrip("/")
    key = os.environ.get("STREAMING_HUB_API_KEY", "").strip()
    if not key:
        sys.exit("Set STREAMING_HUB_API_KEY to a key with the manage scope.")
    live(Hub(url, key), f"example-{uuid.uuid4().hex[:8]}")


if __name__ == "__main__":
    main()

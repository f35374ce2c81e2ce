"""A webhook receiver that verifies signatures and acts once on each event.

pip install standardwebhooks
WEBHOOK_SECRET=whsec_... python receiver.py --port 9000
"""

import argparse
import json
import os
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

# A structured event with 2 MiB of data, all of it escaped, is below this.
LARGEST_BODY = 16 << 20


def act(db: sqlite3.Connection, event: dict[str, Any]) -> None:
    """Your work goes here. Do it in `db`'s transaction, and it happens exactly once."""
    print("new", json.dumps(event["id"]), json.dumps(event["type"]), flush=True)


def take(database: str, event: dict[str, Any]) -> None:
    # Not `webhook-id`: a replay sends the same event under a new one.
    key = (event["source"], event["id"])
    with closing(sqlite3.connect(database, timeout=10)) as db, db:
        if db.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", key).rowcount:
            act(db, event)
        else:
            print("duplicate", json.dumps(event["id"]), flush=True)


def handler(webhook: Webhook, database: str) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 15

        def do_POST(self) -> None:
            self.send_response(self.receive())
            self.end_headers()

        def receive(self) -> int:
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or int(length) > LARGEST_BODY:
                return 413
            body = self.rfile.read(int(length))
            try:
                # The signature is over the bytes as they came.
                webhook.verify(body, dict(self.headers))
            except (WebhookVerificationError, ValueError):
                return 401
            # Decimal, because a float would round an amount. If this fails, the hub retries.
            events = json.loads(body, parse_float=Decimal)
            # The format `batch` sends a list.
            for event in events if isinstance(events, list) else [events]:
                take(database, event)
            return 204

    return Handler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9000)
    parser.add_argument("--database", default="seen.sqlite")
    options = parser.parse_args()
    secret = os.environ.get("WEBHOOK_SECRET", "").strip()
    if not secret:
        sys.exit("Set WEBHOOK_SECRET to the subscription's secret.")
    with closing(sqlite3.connect(options.database)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS seen (source, id, PRIMARY KEY (source, id))")
    address = ("127.0.0.1", options.port)
    server = ThreadingHTTPServer(address, handler(Webhook(secret), options.database))
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()

"""Sends and receives events with the CloudEvents SDK for Python. ../mod.rs describes the arguments.

The SDK has two interfaces, which write different messages. A first argument of `v1` chooses the
older one, which is all that its releases before 2.0 have.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.request import Request, urlopen

from cloudevents.core.bindings import http, kafka
from cloudevents.core.formats.json import JSONFormat
from cloudevents.v1 import conversion as v1_conversion
from cloudevents.v1 import http as v1_http
from cloudevents.v1 import kafka as v1_kafka
from confluent_kafka import Producer

INTERFACE, MODE, *EVENTS = sys.argv[1:]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        headers, body = dict(self.headers), self.rfile.read(int(self.headers["content-length"]))
        if INTERFACE == "v1":
            text = v1_conversion.to_json(v1_http.from_http(headers, body))
        else:
            text = JSONFormat().write(http.from_http_event(http.HTTPMessage(headers, body)))
        print(self.path, text.decode(), flush=True)
        self.send_response(204)
        self.end_headers()


def marshal(data: Any) -> Any:
    """By default, v1 writes text as a JSON string, whatever its content type."""
    return json.dumps(data) if isinstance(data, dict) else data


def encode(text: str) -> tuple[dict[str, Any], Any]:
    """The headers and the body that the SDK makes of an event."""
    event = JSONFormat().read(None, text)
    if INTERFACE == "v1":
        attributes = {k: v for k, v in json.loads(text).items() if k not in ("data", "data_base64")}
        old = v1_http.CloudEvent(attributes, event.get_data())
        match MODE:
            case "http-binary":
                return v1_conversion.to_binary(old, marshal)
            case "http-structured":
                return v1_conversion.to_structured(old)
            case "kafka-binary":
                headers, _, value = v1_kafka.to_binary(old, marshal)
            case _:
                headers, _, value = v1_kafka.to_structured(old)
        return headers, value
    is_binary = MODE.endswith("binary")
    if MODE.startswith("http"):
        message = (http.to_binary_event if is_binary else http.to_structured_event)(event)
        return message.headers, message.body
    record = (kafka.to_binary_event if is_binary else kafka.to_structured_event)(event)
    return record.headers, record.value


if MODE == "receive":
    server = HTTPServer(("127.0.0.1", 0), Receiver)
    print("listening on port", server.server_port, flush=True)
    server.serve_forever()
elif MODE.startswith("http"):
    for headers, body in map(encode, EVENTS):
        headers["authorization"] = f"Bearer {os.environ['KEY']}"
        urlopen(Request(os.environ["URL"], body, headers, method="POST")).close()
else:
    producer = Producer({"bootstrap.servers": os.environ["BROKERS"]})
    for headers, body in map(encode, EVENTS):
        producer.produce(os.environ["TOPIC"], body, headers=headers)
    if producer.flush(30):
        sys.exit("the broker did not take every record")

"""Runs the code in its argument against the local AWS stand-in, and prints `result` as JSON."""

import json
import sys

import boto3

sqs = boto3.client("sqs")
events = boto3.client("events")


def queue(name):
    attributes = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
    return sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]


def bus(name, pattern='{"source": ["ledger"]}', **target):
    """Makes a bus, and returns the queue that gets the events of the pattern."""
    url = queue(f"{name}-target")
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"][
        "QueueArn"
    ]
    events.create_event_bus(Name=name)
    events.put_rule(Name="all", EventBusName=name, EventPattern=pattern)
    events.put_targets(
        Rule="all", EventBusName=name, Targets=[{"Id": "queue", "Arn": arn, **target}]
    )
    return url


def bus_of_details(name):
    """Passes on only each event's detail, since moto fails on a quote in its source or type."""
    detail = {"InputPathsMap": {"detail": "$.detail"}, "InputTemplate": '{"detail": <detail>}'}
    return bus(name, '{"region": ["us-east-1"]}', InputTransformer=detail)


def drain(url):
    taken = []
    while True:
        page = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, AttributeNames=["All"])
        if not page.get("Messages"):
            return taken
        for message in page["Messages"]:
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
            taken.append(message)


scope = {
    "secrets": boto3.client("secretsmanager"),
    "queue": queue,
    "bus": bus,
    "bus_of_details": bus_of_details,
    "drain": drain,
}
exec(sys.argv[1], scope)  # noqa: S102 (the code is the calling test's own)
print(json.dumps(scope.get("result")))

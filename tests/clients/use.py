"""Uses the client that openapi-python-client has generated, as the package `hub`."""

import sys
from io import BytesIO

from hub.api.producer import publish
from hub.api.tenant import create_subscription, list_subscriptions, ping, pull, put_plugin
from hub.types import File

from hub import AuthenticatedClient
from hub import models as m

URL, KEY, RECEIVER, PLUGIN = sys.argv[1:]
client = AuthenticatedClient(URL, KEY, raise_on_unexpected_status=True)

with open(PLUGIN, "rb") as file:
    assert put_plugin.sync("python", client=client, body=File(BytesIO(file.read()))).hooks == [
        "match"
    ]

aws = {"region": "sa-east-1", "access_key_id": "AKIA1", "secret_access_key": "secret"}
queue = "https://sqs.sa-east-1.amazonaws.com/123456789012/events"
made = []
for sink in [
    m.WebhookSink(m.WebhookSinkKind.WEBHOOK, url=RECEIVER),
    m.SqsSink(kind=m.SqsSinkKind.SQS, queue_url=queue, **aws),
    m.EventBridgeSink(kind=m.EventBridgeSinkKind.EVENTBRIDGE, event_bus="default", **aws),
    m.RabbitMqSink(
        kind=m.RabbitMqSinkKind.RABBITMQ, url="amqp://u:p@127.0.0.1:9", exchange="events"
    ),
    m.KafkaSink(kind=m.KafkaSinkKind.KAFKA, brokers=["127.0.0.1:9"], topic="events"),
    m.PullSink(m.PullSinkKind.PULL),
]:
    filters = [m.NotFilter(m.AnyFilter([m.SqlFilter("id = 'other'")]))]
    link = m.PluginLink("python", config={"minimum": "1"})
    kind = "python" if isinstance(sink, m.PullSink) else "never"
    document = m.NewSubscription(types=[kind], filters=filters, match=[link], sink=sink)
    made.append(create_subscription.sync(client=client, body=document))
    assert type(made[-1].sink).__name__ == f"{type(sink).__name__}View", made[-1]
    assert made[-1].filters == filters

assert list_subscriptions.sync(client=client).items[0].id == made[-1].id
assert ping.sync(made[0].id, client=client).status_code == 204
event = m.CloudEvent(
    specversion="1.0", id="python", source="ledger", type_="python", data={"amount": "2"}
)
assert publish.sync(client=client, body=event).accepted == 1
assert (
    pull.sync(client=client, subscription=made[-1].id, wait="30s").items[0].event.data == event.data
)

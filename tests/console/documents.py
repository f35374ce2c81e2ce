"""Random subscriptions that use every field, with the values that a form is most likely to alter."""

import json
import subprocess


def certificate():
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout -"
    )
    pem = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    return pem[pem.index("-----BEGIN CERTIFICATE") :], pem[: pem.index("-----BEGIN CERTIFICATE")]


CERT, KEY = certificate()
TEXTS = ["plain", "a, b", '"quoted"', "<b>&amp;", "ação 😀", "a\u2028b", "x:y", "7"]
LINES = [*TEXTS, "\nfirst", "a\r\nb", "a\rb", " spaces ", "a\tb", "a\0b"]
CONFIGS = [
    '{"a":1.10}',
    '{ "b" : 123456789012345678901234567890, "a": "\\u0041" }',
    "[]",
    '""',
    "7",
]


def some(random, **members):
    return {name: value for name, value in members.items() if random.random() < 0.6}


def tls(random):
    return some(random, ca_cert=CERT) | random.choice(
        [{}, {"client_cert": CERT, "client_key": KEY}]
    )


def webhook(random):
    pick = random.choice
    grant = {"token_url": "https://127.0.0.1:9/t", "client_id": pick(LINES), "client_secret": "s"}
    grant |= some(
        random, scopes=["a,b", "c"], params={pick(TEXTS): pick(LINES), "e": ""}, auth="post"
    )
    sink = {"url": "https://127.0.0.1:9/" + pick(["", "a?b=c,d", "%20"])} | some(
        random,
        headers={"X-A": "b: c", "x-empty": ""},
        secret_url=True,
        tls=tls(random),
        oauth2=grant,
    )
    sink["format"] = pick(["structured", "binary", "data", "batch"])
    if sink["format"] == "batch":
        sink["batch"] = some(random, max_events=7, max_bytes=1000)
    sink["signature"] = pick(["standard", "lerian", "ed25519", "custom", "custom"])
    if sink["signature"] == "custom":
        sink["signing"] = {
            "content": pick(["\n", " ", "\r\n", "a"]) + "{body}" + pick(["", "\n", " "])
        }
        sink["signing"] |= {"headers": {"X-Sig": "v1={signature}"}}
        sink["signing"] |= some(
            random, algorithm="sha512", encoding="base64", separator=pick([" ", ","])
        )
    return sink


def sink(random, kind):
    pick = random.choice
    aws = {"region": "eu-west-1"} | pick(
        [
            {"role_arn": "arn:aws:iam::123456789012:role/a,b"},
            {"access_key_id": "AKIA1", "secret_access_key": "s"},
        ]
    )
    sasl = {"mechanism": pick(["plain", "scram-sha-512"]), "username": pick(TEXTS), "password": "p"}
    return {"kind": kind} | {
        "webhook": webhook(random),
        "pull": some(random, expires_after_idle=pick(["7d", 3600.5])),
        "sqs": aws | {"queue_url": "https://sqs.eu-west-1.amazonaws.com/123456789012/q.fifo"},
        "eventbridge": aws | {"event_bus": "a/b"},
        "rabbitmq": {"url": "amqp://u:p%40@127.0.0.1:9/%2F"}
        | pick(
            [{"exchange": pick(TEXTS), "routing_key": pick(["", None, '""'])}, {"routing_key": "q"}]
        ),
        "kafka": {"brokers": ["127.0.0.1:9"], "topic": "t"}
        | some(random, sasl=sasl, tls=tls(random)),
    }[kind]


def document(random, kind):
    """As JSON text, so that a config keeps its spelling."""
    pick = random.choice
    filters = [{"sql": "subject = 'a'\r\n OR subject = ' b '"}, {"exact": {"subject": pick(TEXTS)}}]
    filters += [{"not": {"any": [{"sql": "TRUE"}, {"prefix": {"a": "b"}}]}}]
    chain = lambda: [{"plugin": "any", "config": "CONFIG"}] * random.randint(0, 8)
    delivery = some(
        random,
        ordering="subject",
        max_in_flight=3,
        timeout=1.5,
        retry_schedule=pick([[], [0, "90m"]]),
    )
    made = {
        "types": random.sample([*TEXTS, "a.*@2", "a@b@1"], random.randint(1, 3)),
        "sink": sink(random, kind),
    }
    made |= some(random, name=pick(TEXTS), source=pick(TEXTS), match=chain(), transform=chain())
    made |= some(random, filters=random.sample(filters, random.randint(1, 3)))
    made["delivery"] = delivery | ({} if kind == "pull" else some(random, rate_limit=5))
    return json.dumps(made).replace('"CONFIG"', pick(CONFIGS))

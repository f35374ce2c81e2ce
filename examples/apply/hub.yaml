# streaming-hub apply hub.yaml --hub URL, with STREAMING_HUB_API_KEY, LEDGER_TOKEN and CHAT_URL set.
plugins:
  large: large.js

subscriptions:
  - name: Large transfers
    types: [transaction.posted]
    match:
      - plugin: large
        config: {least: 1000.10}
    sink:
      kind: webhook
      url: http://localhost:3000/hook
      headers:
        Authorization: Bearer ${LEDGER_TOKEN}
    delivery:
      ordering: all
      max_in_flight: 8

  - name: Chat
    types: ["hub.subscription.*"]
    sink:
      kind: webhook
      url: ${CHAT_URL}
      secret_url: true

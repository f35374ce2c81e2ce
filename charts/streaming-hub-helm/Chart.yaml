apiVersion: v2
name: streaming-hub-helm
description: Takes CloudEvents from Kafka and HTTP, stores them in PostgreSQL and delivers them to subscriptions.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"

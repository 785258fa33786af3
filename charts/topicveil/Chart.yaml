apiVersion: v2
name: topicveil
description: Keeps plaintext PII out of Kafka
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [kafka, pii, encryption, sidecar]

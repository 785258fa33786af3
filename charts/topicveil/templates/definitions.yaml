{{/* A template, unlike crds/, is upgraded. Each has the keep policy, so rules outlive the release. */}}
{{ .Files.Get "files/definitions.yaml" }}

# shellcheck shell=bash
# A KMS v2 plugin on Kubernetes' own server. It is static, so that it also runs in a pod.

install_kms_plugin() {
  CGO_ENABLED=0 go build -C tests/harness/kms_plugin -buildvcs=false -o "$LAB_CACHE/kms-plugin/kms-plugin"
}
kms_plugin() { once install_kms_plugin tests/harness/kms_plugin; }

# shellcheck shell=bash
# An emulator of Google Cloud Storage that honours conditions, and Google's Python client.

install_gcs() {
  GOBIN=$LAB_CACHE/gcs CGO_ENABLED=0 go install github.com/fsouza/fake-gcs-server@v1.56.1
  "$LAB_CACHE/venv/bin/pip" install -q --disable-pip-version-check google-cloud-storage==3.18.2
}
gcs() { python; once install_gcs lab/requirements.txt; }

# shellcheck shell=bash
# The libraries with which kafka-python compresses. It is itself in lab/requirements.txt.

install_kafka_python() {
  "$LAB_CACHE/venv/bin/pip" install -q --disable-pip-version-check \
    lz4==4.4.5 python-snappy==0.7.3 zstandard==0.26.0
}
kafka_python() { python; once install_kafka_python lab/requirements.txt; }

# shellcheck shell=bash
# Connect's plugins: Debezium, an Avro converter and the tests' sink.
install_connect_plugins() {
  local plugins=$LAB_CACHE/connect-plugins manifest
  copy_jars lab/jars/debezium.xml "$plugins/debezium"
  copy_jars lab/jars/avro-converter.xml "$plugins/avro"
  compile_jar "$plugins/sink/sink.jar" tests/ecosystem/connect
  # The converter predates service manifests, and scanning for plugins is slow.
  manifest=$(mktemp -d)
  echo io.apicurio.registry.utils.converter.AvroConverter |
    install -D /dev/stdin "$manifest/META-INF/services/org.apache.kafka.connect.storage.Converter"
  jar cf "$plugins/avro/manifest.jar" -C "$manifest" .
  rm -r "$manifest"
}
debezium() {
  kafka
  apicurio
  postgres
  once install_connect_plugins lab/jars/{debezium,avro-converter}.xml tests/ecosystem/connect
}

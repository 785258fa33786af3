# shellcheck shell=bash
# Node.js, KafkaJS, and the linter of the script that drives it.

install_kafkajs() {
  local folder=$LAB_CACHE/kafkajs
  rm -rf "$folder"
  micromamba create -y -q -p "$folder" -c conda-forge nodejs=24
  PATH=$folder/bin:$PATH npm install --silent --global --prefix "$folder" --ignore-scripts \
    kafkajs@2.2.4 eslint@10.17.0 @eslint/js@10.0.1
}
kafkajs() { once install_kafkajs; }

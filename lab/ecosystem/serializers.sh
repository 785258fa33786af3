# shellcheck shell=bash
# Apicurio's and Glue's serializers, each on a class path of its own, and the program that uses them.

install_serializers() {
  local tool classes folder=$LAB_CACHE/serializers
  for tool in apicurio2 apicurio3 glue; do
    copy_jars "lab/jars/$tool.xml" "$folder/$tool"
    classes=$(mktemp -d)
    javac -proc:none -cp "$folder/$tool/*" -d "$classes" tests/ecosystem/serializers/*.java
    jar cf "$folder/$tool/round-trip.jar" -C "$classes" .
    rm -r "$classes"
  done
}
serializers() {
  apicurio
  once install_serializers lab/jars/{apicurio2,apicurio3,glue}.xml tests/ecosystem/serializers
}

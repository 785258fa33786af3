# shellcheck shell=bash
install_flink() {
  copy_jars lab/jars/flink.xml "$LAB_CACHE/flink"
  compile_jar "$LAB_CACHE/flink/lab-job.jar" tests/ecosystem/flink "$LAB_CACHE/flink"
}
flink() { kafka; once install_flink lab/jars/flink.xml tests/ecosystem/flink; }

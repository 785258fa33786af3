# shellcheck shell=bash
install_spark() {
  copy_jars lab/jars/spark.xml "$LAB_CACHE/spark"
  compile_jar "$LAB_CACHE/spark/lab-job.jar" tests/ecosystem/spark "$LAB_CACHE/spark"
}
spark() { kafka; once install_spark lab/jars/spark.xml tests/ecosystem/spark; }

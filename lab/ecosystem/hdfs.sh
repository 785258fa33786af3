# shellcheck shell=bash
# Hadoop's own NameNode and DataNode.

install_hdfs() {
  copy_jars lab/jars/hdfs.xml "$LAB_CACHE/hdfs"
  compile_jar "$LAB_CACHE/hdfs/lab-hdfs.jar" tests/ecosystem/hdfs "$LAB_CACHE/hdfs"
}
hdfs() { packages; once install_hdfs lab/jars/hdfs.xml tests/ecosystem/hdfs; }

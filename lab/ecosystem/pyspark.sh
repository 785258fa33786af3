# shellcheck shell=bash
# In a folder of its own, so that the tests that must need no Spark cannot import it by mistake.
install_pyspark() {
  rm -rf "$LAB_CACHE/pyspark"
  "$LAB_CACHE/venv/bin/pip" install -q --disable-pip-version-check --no-compile --target "$LAB_CACHE/pyspark" pyspark==4.3.0
}
pyspark() { packages; python; once install_pyspark; }

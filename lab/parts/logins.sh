# shellcheck shell=bash
# What judges logins: MIT's KDC, and the secured broker's validator of tokens.

install_validator() { compile_jar "$LAB_CACHE/logins/validator.jar" lab/logins; }
logins() {
  kafka
  debian krb5-kdc krb5-admin-server
  once install_validator lab/jars/kafka.xml lab/logins
}

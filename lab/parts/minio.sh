# shellcheck shell=bash
# MinIO, a real S3 server.

install_minio() { micromamba create -y -q -p "$LAB_CACHE/minio" -c conda-forge minio-server=2025.01; }
minio() { once install_minio; }

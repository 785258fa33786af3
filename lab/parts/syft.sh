# shellcheck shell=bash
# Syft, the outside reader of the image and its SBOM.

install_syft() { micromamba create -y -q -p "$LAB_CACHE/syft" -c conda-forge syft=1.44; }
syft() { once install_syft; }

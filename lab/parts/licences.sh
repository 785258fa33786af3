# shellcheck shell=bash
# cargo-deny, which holds every crate's licence to deny.toml.

install_licences() { micromamba create -y -q -p "$LAB_CACHE/licences" -c conda-forge cargo-deny=0.19; }
licences() { once install_licences; }

# shellcheck shell=bash
install_mirrormaker() { copy_jars lab/jars/mirrormaker.xml "$LAB_CACHE/mirrormaker"; }
mirrormaker() { kafka; once install_mirrormaker lab/jars/mirrormaker.xml; }

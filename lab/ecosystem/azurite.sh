# shellcheck shell=bash
# Microsoft's emulator of Azure Blob Storage, and its Python client.

install_azurite() {
  local folder=$LAB_CACHE/azurite
  rm -rf "$folder"
  micromamba create -y -q -p "$folder" -c conda-forge nodejs=24
  PATH=$folder/bin:$PATH npm install --silent --global --prefix "$folder" --ignore-scripts azurite@3.37.0
  "$LAB_CACHE/venv/bin/pip" install -q --disable-pip-version-check azure-storage-blob==12.31.1
}
azurite() { python; once install_azurite lab/requirements.txt; }

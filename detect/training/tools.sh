# shellcheck shell=bash
# Installs what `rebuild` and `benchmark` need under target/training, and goes to the project's root.
# Needs python3-venv and micromamba.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
target=${CARGO_TARGET_DIR:-$PWD/target}
work=$target/training
python=$work/venv/bin/python

[[ -x $python ]] || python3 -m venv "$work/venv"
"$python" -m pip install --quiet --disable-pip-version-check -r detect/training/requirements.txt

# spaCy's models are not on PyPI.
spacy_models=$work/spacy/lib/python3.11/site-packages
[[ -d $spacy_models/en_core_web_lg ]] || micromamba create --quiet --yes --prefix "$work/spacy" \
    --channel conda-forge --no-deps spacy-model-en_core_web_lg=3.8.0 python=3.11

mkdir -p "$work/models"
ln -sfn "$spacy_models"/en_core_web_lg* "$work/models"
export PYTHONPATH=$work/models PYTHONDONTWRITEBYTECODE=1
# One thread keeps training repeatable and CPU times comparable.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Presidio's email check then uses its bundled list of domains, and downloads none.
export TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS=

"""Usage: train.py PERSON_MODEL SOURCES LABELLED WEIGHTS

Cross-validates the person model, prints the scores, then fits it to everything and writes WEIGHTS.
PERSON_MODEL is the built example of that name, which extracts the features and runs the detectors.
"""

import json
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import corpus
import samples
from corpus import Sample, Span

# The presidio sets' licence rules them out. They and kiji-fields are only ever scored.
TRAINED_ON = ["kiji", "wikigold", "wnut17"]
FOLDS = 5
FEATURES = 1 << 16
WEIGHT_UNIT = 256
REGULARISATION = 0.1
# A generated sample says less about real text than a real one does.
GENERATED_WEIGHT = 0.4


class Words(NamedTuple):
    """One row for each candidate word."""

    features: sparse.csr_matrix
    is_name: np.ndarray
    sample: np.ndarray


def run(command: list[str], texts: list[Sample]) -> list[Any]:
    lines = "".join(json.dumps(sample.text) + "\n" for sample in texts).encode()
    output = subprocess.run(command, input=lines, stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def extract(tool: str, texts: list[Sample]) -> Words:
    rows, labels, owners = [], [], []
    for index, (sample, words) in enumerate(
        zip(texts, run([tool, "features"], texts), strict=True)
    ):
        for start, end, features in words:
            rows.append(features)
            labels.append(
                any(s.type == "person" and s.start < end and start < s.end for s in sample.spans)
            )
            owners.append(index)
    columns = np.array(rows, dtype=np.int32)
    offsets = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    matrix = sparse.csr_matrix(
        (np.ones(columns.size), columns.ravel(), offsets), (len(rows), FEATURES)
    )
    matrix.sum_duplicates()
    return Words(matrix, np.array(labels), np.array(owners))


def folds(name: str, texts: list[Sample]) -> np.ndarray:
    """Keeps a template's sentences, or an article's, in one fold."""
    if name != "kiji":
        return np.arange(len(texts)) * FOLDS // len(texts)
    words = [re.findall(r"(?<!\S)[a-z]+(?!\S)", sample.text) for sample in texts]
    counts = Counter(word for sentence in words for word in sentence)
    templates = [
        " ".join(w for w in sentence if counts[w] > 9 and w != "and") for sentence in words
    ]
    return np.array([zlib.crc32(template.encode()) % FOLDS for template in templates])


def fit(real: list[tuple[Words, np.ndarray]], generated: Words) -> bytes:
    """Fits to the generated words and to the rows that each mask selects of the real ones."""
    features = sparse.vstack([generated.features, *(words.features[mask] for words, mask in real)])
    labels = np.concatenate([generated.is_name, *(words.is_name[mask] for words, mask in real)])
    importance = np.ones(len(labels))
    importance[: len(generated.is_name)] = GENERATED_WEIGHT
    model = LogisticRegression(
        C=REGULARISATION,
        solver="liblinear",
        dual=True,
        fit_intercept=False,
        tol=0.01,
        random_state=0,
    )
    weights = model.fit(features, labels, sample_weight=importance).coef_[0]
    return bytes(np.round(weights * WEIGHT_UNIT).astype("<i2").tobytes())


def find(tool: str, weights: bytes, texts: list[Sample]) -> list[list[Span]]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(weights)
        return [[Span(*span) for span in line] for line in run([tool, "find", file.name], texts)]


def main(tool: str, sources: Path, labelled: Path, output: Path) -> None:
    texts = {name: corpus.read(labelled, name) for name in corpus.SENTENCES + corpus.FIELDS}
    generated = extract(tool, list(samples.generate(sources)))
    words = {name: extract(tool, texts[name]) for name in TRAINED_ON}
    fold_of = {name: folds(name, texts[name]) for name in TRAINED_ON}

    held_out: dict[str, list[corpus.Score]] = {name: [] for name in TRAINED_ON}
    for fold in range(FOLDS):
        weights = fit(
            [(w, fold_of[name][w.sample] != fold) for name, w in words.items()], generated
        )
        for name in TRAINED_ON:
            unseen = [s for s, f in zip(texts[name], fold_of[name], strict=True) if f == fold]
            held_out[name].append(corpus.score(unseen, find(tool, weights, unseen)))

    weights = fit([(w, np.ones_like(w.is_name)) for w in words.values()], generated)
    scores = {name: corpus.score(texts[name], find(tool, weights, texts[name])) for name in texts}
    scores |= {name: corpus.pool(parts) for name, parts in held_out.items()}
    corpus.print_table({"on unseen text": scores})
    output.write_bytes(weights)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(sys.argv[1], *map(Path, sys.argv[2:]))

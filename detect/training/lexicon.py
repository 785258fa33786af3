"""Usage: lexicon.py SOURCES VECTORS > lexicon.tsv

Prints what is known about each word, commonest first, in the column order of `Entry::pack`.
VECTORS is the `vocab` folder of spaCy's en_core_web_lg, of which only the CC0 vectors are read.
No labelled sentence is used here, so cross-validating the model needs only one lexicon.
"""

import bisect
import math
import sys
from pathlib import Path

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from spacy.strings import StringStore
from spacy.vectors import Vectors

import sources

NAME_COUNTS = [0, 300, 1_000, 5_000, 25_000, 150_000]
CAPITAL_LEANINGS = [-2.2, -1.2, -0.4, 0.4, 1.2, 2.2]
FREQUENCY_RANKS = [300, 2_000, 8_000, 30_000, 100_000, 250_000]
UNRANKED = 1_000_000
# A rarer word earns a place only by being on a list or being used like a name.
COMMON_RANK = 150_000


class Usage:
    """How words are used in running text: a vector for each, and the rank of each spelling."""

    def __init__(self, folder: Path) -> None:
        strings = StringStore().from_disk(folder / "strings.json")
        table = Vectors().from_disk(folder)
        self.capitalised: dict[str, int] = {}
        self.lower: dict[str, int] = {}
        rows: dict[str, int] = {}
        for rank, (string_id, row) in enumerate(table.key2row.items(), 1):
            word = strings[string_id]
            if sources.WORD.fullmatch(word) and not word.endswith("'s"):
                rows.setdefault(sources.key(word), row)
                if word.islower():
                    self.lower.setdefault(sources.key(word), rank)
                elif word[0].isupper() and not word.isupper():
                    self.capitalised.setdefault(sources.key(word), rank)
        self.words = list(rows)
        self.vectors = normalize(table.data[list(rows.values())])

    def rank(self, word: str) -> int:
        return min(self.capitalised.get(word, UNRANKED), self.lower.get(word, UNRANKED))

    def frequency(self, word: str) -> int:
        """From 7 for the commonest words to 1; 0 for one never seen."""
        rank = self.rank(word)
        return 0 if rank == UNRANKED else 7 - bisect.bisect(FREQUENCY_RANKS, rank)

    def capital_leaning(self, word: str) -> int:
        """From 1, nearly always lower case, to 7, nearly never; 0 for a word never seen."""
        if self.rank(word) == UNRANKED:
            return 0
        ratio = self.lower.get(word, UNRANKED) / self.capitalised.get(word, UNRANKED)
        return 1 + bisect.bisect(CAPITAL_LEANINGS, math.log(ratio))

    def likeness(self, examples: set[str], others: set[str]) -> dict[str, int]:
        """From 1 to 15, how much each word is used as the examples are and the others are not."""
        known = [i for i, word in enumerate(self.words) if word in examples or word in others]
        labels = [self.words[i] in examples for i in known]
        model = LogisticRegression(C=3, class_weight="balanced", max_iter=200)
        odds = model.fit(self.vectors[known], labels).decision_function(self.vectors)
        levels = np.clip(np.round(odds + 8), 1, 15).astype(int)
        return dict(zip(self.words, levels.tolist(), strict=True))

    def clusters(self, count: int) -> dict[str, int]:
        """Groups words of like meaning, numbered from 1."""
        model = MiniBatchKMeans(count, n_init=1, batch_size=4096, random_state=0)
        labels = model.fit(self.vectors[:30_000]).predict(self.vectors) + 1
        return dict(zip(self.words, labels.tolist(), strict=True))


def name_levels(counts: dict[str, int], world: list[str]) -> dict[str, int]:
    """1 for a name known only outside the census, then 2 to 7 by how many bear it."""
    levels = {sources.key(name): 1 for name in world}
    return levels | {n: 1 + bisect.bisect(NAME_COUNTS, count) for n, count in counts.items()}


def place_levels() -> dict[str, int]:
    """1 for a town, 2 for a city, 3 for a country or state; one-word names only."""
    sizes = {name: 2 if n > 150_000 else 1 for name, n in sources.cities(5000).items()}
    sizes |= dict.fromkeys(sources.regions(), 3)
    by_size = sorted(sizes.items(), key=lambda pair: pair[1])
    return {sources.key(name): size for name, size in by_size if sources.WORD.fullmatch(name)}


def main(folder: Path, vectors: Path) -> None:
    first_counts = sources.census(folder, "census_2020_first_names")
    first = name_levels(first_counts, sources.world_names("first"))
    last = name_levels(sources.census(folder, "census_2020"), sources.world_names("last"))
    common = sources.english_words(folder)
    places = place_levels()
    usage = Usage(vectors)
    foreign = {
        word: 3
        for word in sources.foreign_words()
        if first.get(word, 0) < 4 and last.get(word, 0) < 4
    }
    common = foreign | common

    fame = {word: max(first.get(word, 0), last.get(word, 0)) for word in first | last}
    proper = {word for word in usage.words if usage.capital_leaning(word) >= 5}
    names = {w for w in proper if fame.get(w, 0) >= 4 or w in first} - set(places) - set(common)
    towns = {w for w in proper if places.get(w, 0) >= (1 if fame.get(w, 0) < 3 else 3)}
    ordinary = {w for w in common if w not in proper}
    brands = {w for w in proper if usage.rank(w) < 60_000 and w not in fame and w not in places}
    personhood = usage.likeness(names, towns | ordinary | brands)
    placehood = usage.likeness(towns, names | ordinary | brands)
    broad, narrow = usage.clusters(63), usage.clusters(511)

    words = {w for w in usage.words if usage.rank(w) < COMMON_RANK or personhood[w] > 8}
    words |= {w for w, level in common.items() if level > 1} | set(fame) | set(places)
    for word in sorted(words - {""}, key=lambda w: (usage.rank(w), w)):
        lists = [column.get(word, 0) for column in (first, last, common, places)]
        learned = [column.get(word, 0) for column in (personhood, placehood, broad, narrow)]
        print(word, *lists, usage.capital_leaning(word), usage.frequency(word), *learned, sep="\t")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))

"""Measures `topicveil detect`: accuracy and speed beside Presidio, and false alarms."""

import argparse
import json
import resource
import subprocess
import time
from collections import Counter
from pathlib import Path

from presidio_analyzer import AnalyzerEngine

import corpus
import ordinary
from corpus import Sample, Span

PRESIDIO_TYPES = {
    "CREDIT_CARD": "credit-card",
    "IBAN_CODE": "iban",
    "US_SSN": "us-ssn",
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "IP_ADDRESS": "ip-address",
    "PERSON": "person",
}
PRESIDIO_THRESHOLD = 0.4
ALL_KINDS = (
    "credit-card,iban,us-ssn,email,phone,ip-address,person,uk-nino,uk-nhs,ca-sin,br-cpf,in-aadhaar,"
    "es-dni,street-address,postcode,birth-date,coordinates,username,secret,government-id,"
    "bank-account,device-id,sensitive"
)
# Enough passes over the sentences that starting the process does not count.
PASSES = 100
BATCH = 20_000


def detect(
    command: list[str], requests: list[dict[str, str]], passes: int = 1
) -> tuple[list[bytes], float]:
    """The answers, and the CPU seconds they took with reading and writing JSON."""
    lines = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in requests).encode()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    answers = subprocess.run(
        command, input=lines * passes, stdout=subprocess.PIPE, check=True
    ).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return answers.splitlines(), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def presidio(analyzer: AnalyzerEngine, sample: Sample) -> list[Span]:
    results = analyzer.analyze(
        sample.text, "en", list(PRESIDIO_TYPES), score_threshold=PRESIDIO_THRESHOLD
    )

    def offset(characters: int) -> int:
        return len(sample.text[:characters].encode())

    return sorted(
        Span(offset(r.start), offset(r.end), PRESIDIO_TYPES[r.entity_type]) for r in results
    )


def compare(binary: str, folder: Path) -> None:
    analyzer = AnalyzerEngine()
    presidio(analyzer, Sample("Loading the recognisers is not timed.", []))
    ours, theirs, their_seconds = {}, {}, 0.0
    sentences: list[dict[str, str]] = []
    for name in corpus.SENTENCES + corpus.FIELDS:
        samples = corpus.read(folder, name)
        requests = [{"text": sample.text} for sample in samples]
        answers, _ = detect([binary, "detect"], requests)
        ours[name] = corpus.score(samples, [corpus.spans_of(answer) for answer in answers])
        start = time.process_time()
        theirs[name] = corpus.score(samples, [presidio(analyzer, sample) for sample in samples])
        if name in corpus.SENTENCES:
            their_seconds += time.process_time() - start
            sentences += requests
    corpus.print_table({"Topicveil": ours, "Presidio": theirs})
    print("The model was fitted to kiji, wikigold and wnut17; `rebuild` cross-validates those.")

    print(f"\nSentences for each CPU second: Presidio {len(sentences) / their_seconds:,.0f}")
    for kinds, flags in {"seven kinds": [], "all kinds": ["--detectors", ALL_KINDS]}.items():
        our_seconds = detect([binary, "detect", *flags], sentences, PASSES)[1] / PASSES
        print(
            f"  {kinds}: {len(sentences) / our_seconds:,.0f},",
            f"or {their_seconds / our_seconds:,.0f} times as many",
        )

    cases = corpus.read(folder, "reported-cases")
    answers, _ = detect([binary, "detect"], [{"text": case.text} for case in cases])
    exact = sum(
        corpus.spans_of(answer) == case.spans for answer, case in zip(answers, cases, strict=True)
    )
    their_exact = sum(presidio(analyzer, case) == case.spans for case in cases)
    print(f"Reported cases with exact spans: {exact} against {their_exact}, of {len(cases)}")


def false_alarms(binary: str, count: int) -> None:
    command = [binary, "detect", "--detectors", ALL_KINDS]
    alarms: dict[str, Counter[str]] = {
        way: Counter() for way in ("by field", "as one text", "with no field names")
    }
    for done in range(0, count, BATCH):
        records = list(ordinary.records(min(BATCH, count - done)))
        fields = [
            {"field": name, "text": text} for record in records for name, text in record.items()
        ]
        texts = [{"field": "record", "text": json.dumps(record)} for record in records]
        for way, sent in zip(alarms, (fields, texts, fields), strict=True):
            requests = (
                sent if way == "by field" else [{"text": request["text"]} for request in sent]
            )
            for request, answer in zip(sent, detect(command, requests)[0], strict=True):
                if b"start" in answer:
                    alarms[way].update(
                        f"{s.type} in {request['field']}" for s in corpus.spans_of(answer)
                    )
    print(f"\nFalse alarms in {count:,} ordinary records, with all kinds on:")
    for way, counts in alarms.items():
        print(f"  {way}: {counts.total():,}", dict(counts.most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of topicveil")
    parser.add_argument("--labelled", type=Path, help="the folder of labelled sets")
    parser.add_argument(
        "--records", type=int, default=1_000_000, help="how many ordinary records to generate"
    )
    arguments = parser.parse_args()
    if arguments.labelled:
        compare(arguments.binary, arguments.labelled)
    false_alarms(arguments.binary, arguments.records)


if __name__ == "__main__":
    main()

"""Generates labelled samples of what Kafka records hold and public corpora lack: bare field
values, support notes, address blocks and log lines. The labels come from the generator.
"""

import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from faker import Faker

import sources
from corpus import Sample, Span

LOCALES = [
    "en_GB", "en_IE", "en_IN", "en_NZ", "de_DE", "fr_FR", "es_ES", "es_MX", "it_IT", "pt_BR",
    "pt_PT", "nl_NL", "sv_SE", "no_NO", "da_DK", "fi_FI", "pl_PL", "cs_CZ", "hu_HU", "hr_HR",
    "sl_SI", "ro_RO", "tr_TR", "id_ID", "et_EE",
]  # fmt: skip
TRADES = [
    "Analytics", "Systems", "Labs", "Solutions", "Technologies", "Software", "Holdings",
    "Partners", "Capital", "Bank", "Media", "Insurance", "Health", "Energy", "Consulting",
    "Logistics", "Foods", "Motors", "International", "Corporation", "Company", "Services", "Data",
    "Research", "Networks", "Associates", "Institute", "Foundation", "University", "Hospital",
    "Hotel", "Inc.", "Corp.", "Co.",
]  # fmt: skip
STATUSES = [
    "pending", "active", "shipped", "delivered", "cancelled", "failed", "success", "error",
    "warning", "info", "debug", "created", "updated", "deleted", "paid", "refunded", "open",
    "closed", "premium", "standard", "basic", "gold", "silver", "admin", "guest", "male",
    "female", "android", "ios", "linux", "chrome", "firefox", "visa", "mastercard", "paypal",
    "usd", "eur", "gbp", "true", "false", "null", "mr.", "mrs.", "dr.", "ms.",
]  # fmt: skip
TEMPLATES = Path(__file__).with_name("templates.txt").read_text(encoding="utf-8").splitlines()
SLOT = re.compile(r"<(\w+)>")
PEOPLE = {"person", "first", "last", "full", "wordy"}


def common_words_among(names: dict[str, int], english: dict[str, int]) -> list[str]:
    """`Bill`, `Rose`, `Baker`: names that only their company tells from words."""
    return [
        name.title()
        for name, count in names.items()
        if count > 25_000 and english.get(name, 0) >= 3
    ]


class Generator:
    def __init__(self, folder: Path) -> None:
        self.random = random.Random(0)
        Faker.seed(0)
        self.american = Faker("en_US")
        self.abroad = [Faker(locale) for locale in LOCALES]
        self.rare_names = sources.rare_surnames(folder)
        self.towns = list(sources.cities(500))
        self.cities = [name for name, size in sources.cities(15000).items() if size > 100_000]
        self.regions = sources.regions()
        english = sources.english_words(folder)
        self.words = sorted(word for word, level in english.items() if level >= 4 and len(word) > 2)
        self.wordy_first = common_words_among(
            sources.census(folder, "census_2020_first_names"), english
        )
        self.wordy_last = common_words_among(sources.census(folder, "census_2020"), english)

    def faker(self) -> Faker:
        return self.american if self.random.random() < 0.4 else self.random.choice(self.abroad)

    def one_of(self, *weighted: tuple[int, Callable[[], str]]) -> str:
        weights, makers = zip(*weighted, strict=True)
        return str(self.random.choices(makers, weights)[0]())

    def word(self) -> str:
        return self.random.choice(self.words)

    def rare_name(self) -> str:
        return self.random.choice(self.rare_names)

    def first(self) -> str:
        return self.one_of((12, self.faker().first_name), (1, self.rare_name))

    def last(self) -> str:
        return self.one_of((6, self.faker().last_name), (1, self.rare_name))

    def full(self) -> str:
        initial = self.random.choice("ABCDEFGHJKLMNPRSTVW")
        middle = self.random.choices(
            ["", f"{initial}. ", f"{initial} ", f"{self.first()} "], [20, 2, 2, 1]
        )
        return f"{self.first()} {middle[0]}{self.last()}"

    def wordy(self) -> str:
        first = self.one_of(
            (1, self.american.first_name), (1, lambda: self.random.choice(self.wordy_first))
        )
        return f"{first} {self.random.choice(self.wordy_last)}"

    def opener(self) -> str:
        return self.random.choice(
            ["Please", "Thanks", "We", "The", "Your", "Can", "It", "Sent", "Order", "I"]
        )

    def verb(self) -> str:
        return self.random.choice(
            ["Mark", "Bill", "Grant", "Page", "Chase", "Sue", "Will", "May", "Hope"]
        )

    def person(self) -> str:
        return self.one_of((5, self.full), (1, self.wordy), (3, self.first), (2, self.last))

    def city(self) -> str:
        return self.one_of(
            (4, lambda: self.random.choice(self.towns)),
            (1, lambda: self.random.choice(self.towns).upper()),
            (3, lambda: self.random.choice(self.cities)),
            (2, self.american.city),
        )

    def region(self) -> str:
        return self.random.choice(self.regions)

    def street(self) -> str:
        return self.one_of((3, self.faker().street_address), (1, self.faker().street_name))

    def address(self) -> str:
        return self.one_of(
            (1, self.faker().address),
            (
                1,
                lambda: (
                    f"{self.street()}, {self.city()}, {self.region()} {self.faker().postcode()}"
                ),
            ),
        )

    def company(self) -> str:
        def brand() -> str:
            return self.one_of(
                (2, lambda: (self.word() + self.word()).title()),
                (2, lambda: self.word().title()),
                (
                    1,
                    lambda: (
                        self.word().title() + self.random.choice(["ly", "ify", "io", "ix", "ia"])
                    ),
                ),
            )

        return self.one_of(
            (4, self.american.company),
            (1, self.faker().company),
            (2, brand),
            (2, lambda: f"{brand()} {self.random.choice(TRADES)}"),
            (1, lambda: f"{self.last()} {self.random.choice(TRADES)}"),
        )

    def thing(self) -> str:
        status = self.random.choice(STATUSES)
        return self.one_of(
            (3, lambda: self.random.choice([status, status.upper(), status.title()])),
            (3, self.word),
            (2, lambda: self.word().title()),
            (2, lambda: f"{self.word()} {self.word()}".title()),
            (1, lambda: self.word().title() + self.word().title()),
            (1, self.american.color_name),
            (1, self.american.catch_phrase),
            (1, self.day),
        )

    def day(self) -> str:
        return self.one_of((1, self.american.day_of_week), (1, self.american.month_name))

    def greeting(self) -> str:
        return self.random.choice(sources.GREETINGS)

    def foreign(self) -> str:
        return str(self.random.choice(self.abroad).sentence())

    def code(self) -> str:
        fake = self.american
        makers = (
            fake.user_name,
            fake.uuid4,
            fake.license_plate,
            fake.password,
            fake.file_path,
            fake.url,
        )
        return self.one_of(
            *((1, make) for make in (*makers, fake.timezone, fake.locale, fake.slug))
        )

    def fill(self, slot: str) -> str:
        if hasattr(self, slot):
            return str(getattr(self, slot)())
        return str(self.american.format(slot))

    def sample(self, template: str) -> Sample:
        cases: list[Callable[[str], str]] = [str, str.lower, str.upper]
        recase = self.random.choices(cases, [91, 7, 2])[0]
        text, spans = b"", []
        for index, part in enumerate(SLOT.split(template.replace("\\n", "\n"))):
            piece = recase(self.fill(part) if index % 2 else part).encode()
            if index % 2 and part in PEOPLE:
                spans.append(Span(len(text), len(text) + len(piece), "person"))
            text += piece
        return Sample(text.decode(), spans)


def generate(folder: Path) -> Iterator[Sample]:
    """Each line of templates.txt is a count and a template."""
    generator = Generator(folder)
    for line in TEMPLATES:
        count, template = line.split(" ", 1)
        yield from (generator.sample(template) for _ in range(int(count)))

"""Generates records that hold no PII, but much that resembles it."""

import base64
import random
import time
import uuid
from collections.abc import Callable, Iterator

rng = random.Random(0)
WORDS = [
    "orders", "payments", "cart", "search", "stock", "auth", "billing", "cache", "ledger",
    "export",
]  # fmt: skip


def digits(count: int) -> str:
    return str(rng.randrange(10 ** (count - 1), 10**count))


def epoch(decimals: int) -> str:
    return str(rng.randrange(1_400_000_000 * 10**decimals, 1_900_000_000 * 10**decimals))


def date_time() -> str:
    style = rng.choice(
        [
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y-%m-%d %H:%M:%S +0100",
            "%d.%m.%Y %H:%M",
            "%m-%d-%Y %H:%M:%S",
            "%Y%m%d%H%M%S",
        ]
    )
    return time.strftime(style, time.gmtime(int(epoch(0))))


def price() -> str:
    amount = rng.uniform(0, 10 ** rng.randint(1, 9))
    return rng.choice(
        [
            f"{amount:.2f}",
            f"${amount:,.2f}",
            f"{amount:+.2f}",
            f"{amount:,.2f} EUR".replace(",", " "),
            str(amount),
        ]
    )


def order_number() -> str:
    return rng.choice(
        [
            digits(rng.randint(6, 19)),
            f"ORD-{digits(rng.randint(6, 16))}",
            f"#{digits(rng.randint(5, 10))}",
            f"{digits(3)}-{digits(7)}-{digits(7)}",
            f"INV/{rng.randint(2015, 2030)}/{rng.randrange(10**6):06}",
            f"{digits(4)}-{digits(4)}-{digits(4)}",
            f"1Z{digits(3)}AA{digits(11)}",
        ]
    )


def digest() -> str:
    raw = rng.randbytes(rng.choice([4, 8, 12, 16, 20, 32]))
    return rng.choice(
        [raw.hex(), raw.hex(), raw.hex().upper(), base64.b64encode(raw).decode(), raw.hex(":")]
    )


def version() -> str:
    three = f"{rng.randint(0, 15)}.{rng.randint(0, 30)}.{rng.randint(0, 40)}"
    return rng.choice(
        [
            three,
            f"v{three}",
            f"{three}.{rng.randint(0, 400)}",
            f"{three}-rc.{rng.randint(1, 9)}",
            f"{three}+{digits(8)}",
        ]
    )


def user_agent() -> str:
    chrome = (
        f"{rng.randint(80, 140)}.0.{rng.choice([0, rng.randint(1, 7000)])}.{rng.randint(0, 250)}"
    )
    webkit = "AppleWebKit/537.36 (KHTML, like Gecko)"
    return rng.choice(
        [
            f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {webkit} Chrome/{chrome} Safari/537.36",
            f"Mozilla/5.0 (Linux; Android 14; Pixel 8) {webkit} Chrome/{chrome} "
            f"Mobile Safari/537.36 EdgA/{chrome}",
            "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 "
            "Version/17.4 Mobile/15E148 Safari/604.1",
            f"Mozilla/5.0 (X11; Linux i686; rv:1.9.2.{rng.randint(0, 28)}) Gecko/20100101 "
            f"Firefox/{rng.randint(3, 130)}.0",
            f"okhttp/{version()}",
        ]
    )


def log_line() -> str:
    word, small = rng.choice(WORDS), rng.randint(1, 9999)
    message = rng.choice(
        [
            f"GET /api/{word}/{digits(rng.randint(3, 12))} "
            f"{rng.choice([200, 201, 404, 503])} {rng.randint(1, 9999)} {small}",
            f"order {order_number()} charged {price()} in {small}ms",
            f"committed offset {digits(rng.randint(3, 13))} for {word}-{small % 64}",
            f"trace={rng.randbytes(16).hex()} span={rng.randbytes(8).hex()} ts={epoch(3)}",
            f"at com.example.{word}.Handler.run(Handler.java:{small}) ~[{word}-{version()}.jar]",
            f"{word}::Pool::get timed out on 127.0.0.1:{small} after {rng.random() * 30} s",
            f"deployed {word} version {version()} from {digest()}",
            f"request {uuid.UUID(int=rng.getrandbits(128), version=4)} "
            f"read {digits(rng.randint(3, 11))} bytes",
        ]
    )
    return f"{date_time()} {rng.choice(['INFO', 'WARN', 'ERROR'])} [{word}-{small % 16}] {message}"


FIELDS: dict[str, Callable[[], str]] = {
    "event_id": lambda: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    "created": lambda: epoch(rng.choice([0, 3, 6, 9])),
    "updated": date_time,
    "price": price,
    "order_number": order_number,
    "etag": digest,
    "app_version": version,
    "user_agent": user_agent,
    "message": log_line,
}


def records(count: int) -> Iterator[dict[str, str]]:
    return ({name: make() for name, make in FIELDS.items()} for _ in range(count))

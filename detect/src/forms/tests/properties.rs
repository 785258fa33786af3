use super::{found, numbers, people, places, secrets};

fn cases() -> Vec<String> {
    let written = [
        places::ADDRESSES,
        places::POSTCODES,
        secrets::PASSWORDS,
        places::POINTS,
        numbers::DOCUMENTS,
        numbers::ACCOUNTS,
        numbers::DEVICES,
        people::BIRTHS,
        people::USERNAMES,
        people::HEALTH,
    ]
    .concat();
    let cases = written
        .into_iter()
        .map(String::from)
        .chain(secrets::tokens());
    cases.map(|case| case.replace(['«', '»'], "")).collect()
}

#[test]
fn spans_lie_on_character_bounds_in_any_splice_of_the_cases() {
    let (mut random, cases, mut total) = (fastrand::Rng::with_seed(19), cases(), 0);
    for _ in 0..30_000 {
        let mut text = Vec::new();
        for _ in 0..random.usize(1..4) {
            let case = cases[random.usize(..cases.len())].as_bytes();
            let start = random.usize(..case.len()) * random.usize(..2);
            text.extend(&case[start..random.usize(start..case.len() + 9).min(case.len())]);
            match random.u8(..6) {
                0 => text.push(random.u8(..)),
                1 => text.extend(["é", "º", "’", "街", " ", "\n"][random.usize(..6)].bytes()),
                _ => {}
            }
        }
        for span in found(&text) {
            assert!(span.start < span.end && span.end <= text.len(), "{text:?}");
            if let Ok(text) = str::from_utf8(&text) {
                assert!(text.get(span.start..span.end).is_some(), "{text:?}");
            }
            total += 1;
        }
    }
    assert!(total > 5000, "the texts must hold things to find");
}

/// In quadratic time this would take minutes.
#[test]
fn a_secret_is_found_after_a_long_run_of_near_misses() {
    for piece in [
        "sk-",
        "eyJ-",
        "eyJa.",
        "$6$",
        "a://b:",
        "1 ",
        "1,",
        "A1",
        "0a:",
        ";pwd={",
        "é",
        "pwd is ",
        "--eyJ",
        "-_eyJ",
        "--eyJa.",
        "--sk-",
        "--SG.",
        "--pbkdf2_sha",
        "bearer a",
        "-----BEGIN PRIVATE KEY",
    ] {
        let text = piece.repeat(60_000 / piece.len()) + "\n\n. CVV 123";
        let last = found(text.as_bytes()).pop().map(|span| span.start);
        assert_eq!(last, Some(text.len() - 3), "{piece}");
    }
}

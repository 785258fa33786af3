use super::{check, mark};
use crate::Detector::*;
use crate::is_proper_name;

#[test]
fn first_last_and_full_names_are_proper_names() {
    for name in [
        "Terry",
        "Michael Jordan",
        "Smith",
        "Nguyen",
        "McDonald",
        "O'Brien",
        "O’Brien",
        "José García",
        "Jose\u{301}",
        "Mary-Jane Watson",
        "Martin Luther King Jr.",
        "John F. Kennedy",
        "Jordan, Michael",
        "Ludwig van Beethoven",
        "Łukasz",
        "Young",
        "Иван",
    ] {
        assert!(is_proper_name(name.as_bytes()), "{name}");
    }
}

#[test]
fn wrong_capitals_and_unlisted_words_are_not_proper_names() {
    for value in [
        "tom jones",
        "JUSTIN JEFFERSON",
        "Abcdefg",
        "Michael jordan",
        "MiChael",
        "Michael Abcdefg",
        "The",
        "Table",
        "J.",
        "van",
        "Terry7",
        "Terry-",
        "Terry is here",
        "",
        " ",
    ] {
        assert!(!is_proper_name(value.as_bytes()), "{value}");
    }
    assert!(!is_proper_name(b"Terry\xff"));
}

#[test]
fn people_are_found_in_prose_with_exact_bounds() {
    check(
        Person,
        &[
            "Yesterday «Maria Gonzalez» disputed the charge.",
            "Forward it to Dr. «Okafor» today.",
            "«Sean O'Connor»'s parcel is lost",
            "Signed, «John F. Kennedy»",
            "We met «Anne-Marie Dubois» and «Pieter van der Berg».",
            "¡Hola! 🎉 Send it to «Zoë Müller» soon",
            "«Priya Sharma»",
            "«Smith, John»",
            "«jennifer lopez»",
            "{\"by\":\"«Tom Baker»\"}",
        ],
    );
}

#[test]
fn places_companies_and_code_are_not_people() {
    check(
        Person,
        &[
            "We flew to Chicago on Monday.",
            "Acme Logistics Inc",
            "12 Baker Street",
            "PENDING",
            "Payment failed",
            "Will you mark it as read?",
            "panic at Martin.java:42",
            "see https://example.com/john/smith",
            "thrown by SessionHandler",
            "city: Austin",
            "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.1 Safari/605.1.15",
        ],
    );
}

#[test]
fn only_the_chosen_detectors_run() {
    let text = "Émile Durand, ed@example.org, AB123456C";
    assert_eq!(
        mark(&[], None, text),
        (
            "«Émile Durand», «ed@example.org», AB123456C".into(),
            vec![Person, Email]
        )
    );
    assert_eq!(mark(&[UkNino], None, text).1, [UkNino]);
}

#[test]
fn a_hash_spells_no_name_but_a_path_may_hold_one() {
    let count = |text: &str| {
        let mut spans = Vec::new();
        crate::Detectors::new(&[]).find(text.as_bytes(), None, &mut spans);
        spans.len()
    };
    for hash in [
        "CDQV0qe6gbN+Pui+",
        "fWtfIGUj+Jo=",
        "ed:ff:a7:f0",
        "4fef-ad85-9e67607f1ee6 read 9093 bytes",
    ] {
        assert_eq!(count(hash), 0, "{hash}");
    }
    assert_eq!(count("Maria/Peter/Sara"), 3);
}

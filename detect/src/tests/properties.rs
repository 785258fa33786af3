use crate::{Detector, Detectors, is_proper_name};

const PIECES: &[&[u8]] = &[
    b"4012",
    b"8888",
    b"1881",
    b"415",
    b"555",
    b"0",
    b"1",
    b"20",
    b"4012888888881881",
    b"203.0.113.7",
    b"2001:db8",
    b" ",
    b" ",
    b"-",
    b".",
    b":",
    b"::",
    b"(",
    b")",
    b"+",
    b"/",
    b"@",
    b"%40",
    b"%",
    b"\\n",
    b"\\",
    b"\\u003c",
    b"\\u00e9",
    b"'",
    b"x",
    b"X",
    b"O",
    b"Mc",
    b"DE",
    b"phone",
    b"card",
    b"Maria",
    b"example.com",
    b"\xff",
    b"\xc3",
    b"\xc3\xa9",
    b"\xe2\x80\x93",
    b"\0",
    "４".as_bytes(),
    "＠".as_bytes(),
    "　".as_bytes(),
    "٤".as_bytes(),
    "ー".as_bytes(),
    "я".as_bytes(),
    "\u{200B}".as_bytes(),
    b"\\uff14",
    b"\\u200b",
    b"4012-8888-8888-1881",
    b"4012 8888 8888 1881 ",
    b"529.982.247-25",
    b"0929",
    b"_",
    b"paid ",
    b"4222222222222",
    b"\"value\":",
    b"\"",
    b"{",
    b"}",
    b"[",
    b",",
    b"db://",
    b"a:b@c.de",
    b"%3A%2F%2F",
];

#[test]
fn spans_are_sorted_apart_and_on_character_bounds_for_any_bytes() {
    let mut random = fastrand::Rng::with_seed(5);
    let (detectors, mut spans, mut total) = (Detectors::new(Detector::ALL), Vec::new(), 0);
    for _ in 0..20_000 {
        let text: Vec<u8> = (0..random.usize(..14))
            .flat_map(|_| PIECES[random.usize(..PIECES.len())])
            .copied()
            .collect();
        let field = [
            None,
            Some("phone"),
            Some("last_name"),
            Some("cpf"),
            Some("é_"),
            Some("card.number.S"),
            Some(".é..value"),
        ][random.usize(..7)];
        detectors.find(&text, field, &mut spans);
        is_proper_name(&text);
        assert!(
            spans.windows(2).all(|pair| pair[0].end <= pair[1].start),
            "{text:?}"
        );
        for span in &spans {
            assert!(span.start < span.end && span.end <= text.len(), "{text:?}");
            if let Ok(text) = str::from_utf8(&text) {
                assert!(text.get(span.start..span.end).is_some(), "{text:?}");
            }
        }
        total += spans.len();
    }
    assert!(total > 1000, "the texts must hold things to find");
}

#[test]
fn a_card_is_found_after_a_long_run_of_anything() {
    let (detectors, mut spans) = (Detectors::new(Detector::ALL), Vec::new());
    for piece in PIECES {
        let text = [&piece.repeat(3000)[..], b"; 5555555555554444"].concat();
        detectors.find(&text, None, &mut spans);
        let last = spans.last().map(|span| (span.start, span.detector));
        assert_eq!(
            last,
            Some((text.len() - 16, Detector::CreditCard)),
            "{piece:?}"
        );
    }
}

#[test]
fn full_width_text_gives_the_spans_of_its_ascii() {
    let widen = |text: &str| -> String {
        let wide = |c| char::from_u32(if c == ' ' { 0x3000 } else { c as u32 + 0xFEE0 });
        text.chars().filter_map(wide).collect()
    };
    let pieces = [
        "4012 8888 8888 1881",
        "ann@example.com",
        "536-22-1847",
        "203.0.113.7",
        "tel:5550132",
        "GB82WEST12345698765432",
        "0929",
        "x-",
        "x, ",
        "x ",
    ];
    let mut random = fastrand::Rng::with_seed(6);
    let (detectors, mut plain, mut wide) = (Detectors::new(&[]), Vec::new(), Vec::new());
    for _ in 0..2000 {
        let chosen = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]);
        let text = chosen.collect::<Vec<_>>().join(" ");
        detectors.find(text.as_bytes(), None, &mut plain);
        detectors.find(widen(&text).as_bytes(), None, &mut wide);
        for span in &mut plain {
            (span.start, span.end) = (span.start * 3, span.end * 3);
        }
        assert_eq!(plain, wide, "{text}");
    }
}

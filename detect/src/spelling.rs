//! Spells European words in ASCII, so that one vocabulary serves `teléfono`, `telefono` and `телефон`.

use super::lookalikes;
use super::text::char_at;

/// From U+00C0 on. A space is no letter.
const LATIN: &[u8; 192] = b"AAAAAAACEEEEIIIIDNOOOOO OUUUUYTsaaaaaaaceeeeiiiidnooooo ouuuuyty\
    AaAaAaCcCcCcCcDdDdEeEeEeEeEeGgGgGgGgHhHhIiIiIiIiIiIiJjKkkLlLlLlL\
    lLlNnNnNnnNnOoOoOoOoRrRrRrSsSsSsSsTtTtTtUuUuUuUuUuUuWwYyYZzZzZzs";
/// From `ά` to `ώ`.
const GREEK: &[u8; 35] = b"aeiiyavgdezitiklmnxoprsstyfhpoiyoyo";
/// From `а` to `џ`.
const CYRILLIC: &[u8; 48] = b"abvgdezziiklmnoprstufhccssyyyeuaeedgesiijlnckiud";

/// One byte for each character, in its own case. Other scripts become a byte that is no letter.
pub fn in_ascii(phrase: &[u8]) -> Vec<u8> {
    let (mut spelt, mut at) = (Vec::with_capacity(phrase.len()), 0);
    while at < phrase.len() {
        let (c, width) = char_at(phrase, at);
        at += width;
        match c {
            '\u{300}'..='\u{36F}' => {}
            '№' => spelt.extend(b"No"),
            '°' | 'º' if matches!(spelt.last(), Some(b'n' | b'N')) => spelt.push(b'o'),
            _ => spelt.push(letter(c).unwrap_or(b'?')),
        }
    }
    spelt
}

fn letter(c: char) -> Option<u8> {
    let from = |table: &[u8], first: char, c: char| {
        table
            .get((c as usize).checked_sub(first as usize)?)
            .copied()
    };
    match c {
        'À'..='ſ' => from(LATIN, 'À', c),
        'Ș'..='ț' => from(b"SsTt", 'Ș', c),
        'Ά'..='џ' => {
            let lower = c.to_lowercase().next()?;
            let plain = from(GREEK, 'ά', lower).or(from(CYRILLIC, 'а', lower))?;
            Some(match c == lower {
                true => plain,
                false => plain.to_ascii_uppercase(),
            })
        }
        _ => lookalikes::ascii(c).map(|it| it as u8),
    }
}

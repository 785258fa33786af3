//! Characters that stand for ASCII ones, as `４`, `٤` and `＠` do, or that cannot be seen at all.

use super::text::{char_at, char_before};

/// The zero of each script whose digits are in everyday use, from Arabic to Mongolian.
const ZEROS: [u32; 19] = [
    0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66, 0xDE6,
    0xE50, 0xED0, 0xF20, 0x1040, 0x17E0, 0x1810,
];

/// Shows the offset and the width of each, and what it stands for.
pub fn each(text: &[u8], mut show: impl FnMut(usize, usize, Option<char>)) {
    // Latin, Greek, Cyrillic, Hebrew, Hangul and most ideographs start with none of these.
    let may_start =
        |byte: u8| matches!(byte, 0xC2 | 0xD8 | 0xD9 | 0xDB | 0xDF..=0xE3 | 0xEF | 0xF0);
    for at in (0..text.len()).filter(|&at| may_start(text[at])) {
        let (c, width) = char_at(text, at);
        let plain = ascii(c);
        if plain.is_none() && !is_invisible(c) {
            continue;
        }
        let neighbours = [char_before(text, at).0, char_at(text, at + width).0];
        let mut neighbours = neighbours.into_iter().filter_map(ascii);
        let counts = match plain {
            Some(plain) if plain.is_ascii_alphanumeric() => true,
            // Japanese is often typed with this long vowel for a dash.
            _ if matches!(c, 'ー' | 'ｰ') => neighbours.filter(char::is_ascii_digit).count() == 2,
            // Among other scripts it hides nothing, and their text need not be searched twice.
            Some(_) => neighbours.any(|it| it.is_ascii_graphic()),
            None => {
                let next = char_at(text, at + width).0;
                is_invisible(next) || neighbours.any(|it| it.is_ascii_graphic())
            }
        };
        if counts {
            show(at, width, plain);
        }
    }
}

/// The text in ASCII's letters and digits, if it has any in another form.
pub fn respelled(text: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(text).ok().filter(|it| !it.is_ascii())?;
    let stands_in =
        |c: char| !c.is_ascii() && ascii(c).is_some_and(|it| it.is_ascii_alphanumeric());
    let plain = || text.chars().map(|c| ascii(c).unwrap_or(c));
    (text.chars().any(stands_in)).then(|| plain().collect::<String>().into_bytes())
}

/// The ASCII character that `c` is, or stands for.
pub fn ascii(c: char) -> Option<char> {
    let code = u32::from(c);
    match c {
        '\0'..='\x7F' => Some(c),
        '\u{FF01}'..='\u{FF5E}' => char::from_u32(code - 0xFEE0),
        // Bold, double-struck and other mathematical styles.
        '\u{1D7CE}'..='\u{1D7FF}' => char::from_digit((code - 0x1D7CE) % 10, 10),
        '\u{3000}' | '\u{2000}'..='\u{200A}' | '\u{205F}' => Some(' '),
        '\u{2015}' | '\u{FE58}' | '\u{FE63}' | 'ー' | 'ｰ' => Some('-'),
        '\u{66B}' | '\u{2024}' | '\u{FE52}' => Some('.'),
        '\u{FE6B}' => Some('@'),
        '\u{660}'..='\u{1819}' => {
            let zero = ZEROS[..ZEROS.partition_point(|&zero| zero <= code)].last()?;
            char::from_digit(code - zero, 10)
        }
        _ => None,
    }
}

/// Soft hyphens, joiners, zero-width spaces and marks of direction.
fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{AD}'
            | '\u{61C}'
            | '\u{180E}'
            | '\u{200B}'..='\u{200F}'
            | '\u{202A}'..='\u{202E}'
            | '\u{2060}'..='\u{2069}'
            | '\u{FEFF}'
    )
}

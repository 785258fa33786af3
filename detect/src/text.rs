//! Looking around a position in bytes that are usually, but not always, UTF-8.

/// The byte at `at`, or 0 past the end.
pub fn byte(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

/// The byte `back` places before `at`, or 0 before the start.
pub fn byte_before(text: &[u8], at: usize, back: usize) -> u8 {
    at.checked_sub(back).map_or(0, |at| byte(text, at))
}

/// The character at `at` and its width. A byte that is not UTF-8 is a replacement character.
#[inline]
pub fn char_at(text: &[u8], at: usize) -> (char, usize) {
    match byte(text, at) {
        first @ 0..0x80 => (char::from(first), 1),
        _ => wide_char_at(text, at),
    }
}

#[inline(never)]
fn wide_char_at(text: &[u8], at: usize) -> (char, usize) {
    let width = byte(text, at).leading_ones() as usize;
    text.get(at..at + width)
        .and_then(|bytes| str::from_utf8(bytes).ok()?.chars().next())
        .map_or((char::REPLACEMENT_CHARACTER, 1), |c| (c, width))
}

/// The character that ends at `at` and its width.
pub fn char_before(text: &[u8], at: usize) -> (char, usize) {
    (1..=at.min(4))
        .find(|&back| byte(text, at - back) & 0xC0 != 0x80)
        .map(|back| (char_at(text, at - back), back))
        .filter(|((_, width), back)| width == back)
        .map_or((char::REPLACEMENT_CHARACTER, 1), |(found, _)| found)
}

/// Where the run of bytes that `belongs` accepts, starting at `at`, ends.
pub fn run_end(text: &[u8], at: usize, belongs: impl Fn(&u8) -> bool) -> usize {
    at + text.iter().skip(at).take_while(|b| belongs(b)).count()
}

/// Where the run of bytes that `belongs` accepts, ending at `at`, starts.
pub fn run_start(text: &[u8], at: usize, belongs: impl Fn(&u8) -> bool) -> usize {
    at - text[..at].iter().rev().take_while(|b| belongs(b)).count()
}

/// Whether `\n`, `\r`, `\t` or `%20` ends at `at`: white space that looks like the end of a word.
pub fn follows_escaped_space(text: &[u8], at: usize) -> bool {
    matches!(
        text[..at],
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', b'2', b'0']
    )
}

/// Whether a match may start at `at` without being the tail of a longer word or code.
pub fn starts_cleanly(text: &[u8], at: usize) -> bool {
    !byte_before(text, at, 1).is_ascii_alphanumeric() || follows_escaped_space(text, at)
}

/// Whether a match may end at `at` without being the head of a longer number, UUID or code.
pub fn ends_cleanly(text: &[u8], at: usize) -> bool {
    match byte(text, at) {
        b'.' => !byte(text, at + 1).is_ascii_digit(),
        b'-' | b'_' => {
            let tail = &text[at + 1..run_end(text, at + 1, u8::is_ascii_alphanumeric)];
            !tail.iter().any(u8::is_ascii_digit)
        }
        next => !next.is_ascii_alphanumeric(),
    }
}

/// Whether the byte at `at` is part of a UUID or of a hash in hexadecimal.
pub fn is_in_a_hex_code(text: &[u8], at: usize) -> bool {
    const UUID: &[u8; 36] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    const SHORTEST_HASH: usize = 32;
    if !byte(text, at).is_ascii_hexdigit() {
        return false;
    }
    let floor = at.saturating_sub(UUID.len() - 1);
    let (near, at) = (&text[floor..text.len().min(at + UUID.len())], at - floor);
    let fits = |(b, wanted): (&u8, &u8)| match wanted {
        b'-' => b == wanted,
        _ => b.is_ascii_hexdigit(),
    };
    let run =
        &near[run_start(near, at, u8::is_ascii_hexdigit)..run_end(near, at, u8::is_ascii_hexdigit)];
    run.len() >= SHORTEST_HASH
        || near
            .windows(UUID.len())
            .any(|it| it.iter().zip(UUID).all(fits))
}

/// A space or dash as typed or as a word processor sets it: its ASCII form and its width.
pub fn space_or_dash(text: &[u8], at: usize) -> Option<(u8, usize)> {
    match char_at(text, at) {
        (' ' | '\u{A0}' | '\u{2007}' | '\u{2009}' | '\u{202F}', width) => Some((b' ', width)),
        ('-' | '\u{2010}'..='\u{2014}' | '\u{2212}', width) => Some((b'-', width)),
        _ => None,
    }
}

/// Fills `code` with the letters and digits from `start` on, in upper case, and returns their end.
/// One space, dash or dot may stand between any two of them.
pub fn read_code(text: &[u8], start: usize, code: &mut [u8]) -> Option<usize> {
    let mut at = start;
    for slot in code {
        if at > start {
            at += space_or_dash(text, at)
                .map_or(usize::from(byte(text, at) == b'.'), |(_, width)| width);
        }
        *slot = text
            .get(at)
            .filter(|b| b.is_ascii_alphanumeric())?
            .to_ascii_uppercase();
        at += 1;
    }
    Some(at)
}

/// Looks at eight bytes at a time, since several detectors each search the whole value.
pub fn first_digit(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xFF;
    let (words, rest) = text.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        // A digit becomes 0 to 9, the only values that adding 0x76 leaves below 0x80.
        let values = u64::from_le_bytes(word) ^ (ONES * 0x30);
        let digits = !(((values & (ONES * 0x7F)) + ONES * 0x76) | values) & (ONES * 0x80);
        if digits != 0 {
            return Some(index * 8 + digits.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * 8 + rest.iter().position(u8::is_ascii_digit)?)
}

/// How often letters turn to digits or back, or lower case to upper: often, in what a generator made.
pub fn class_changes(text: &[u8]) -> usize {
    let changes = |pair: &&[u8]| match **pair {
        [a, b] if a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric() => {
            a.is_ascii_digit() != b.is_ascii_digit()
                || a.is_ascii_lowercase() && b.is_ascii_uppercase()
        }
        _ => false,
    };
    text.windows(2).filter(changes).count()
}

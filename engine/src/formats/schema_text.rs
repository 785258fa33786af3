//! Reads a schema's JSON as leniently as the programs that register it do.

use serde_json::Value as Json;

/// Java's parser allows comments and ignores what follows the schema. Python's writes `NaN` as a
/// default, and half a surrogate pair in a `doc`.
pub(super) fn parse(text: &str) -> Result<Json, String> {
    serde_json::from_str(text).or_else(|strict| {
        let text = standardized(text.trim_start_matches('\u{feff}'));
        let first = serde_json::Deserializer::from_str(&text).into_iter().next();
        first
            .unwrap_or(Err(strict))
            .map_err(|error| error.to_string())
    })
}

fn standardized(mut rest: &str) -> String {
    let (mut out, mut is_quoted) = (String::new(), false);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| {
            rest[2..]
                .find(end)
                .map_or(rest.len(), |at| 2 + at + end.len())
        };
        let (length, replacement) = match first {
            '\\' if is_quoted => escape(rest),
            '"' => {
                is_quoted = !is_quoted;
                (1, None)
            }
            _ if is_quoted => (first.len_utf8(), None),
            '/' if rest.starts_with("//") => (through("\n"), Some("\n")),
            '/' if rest.starts_with("/*") => (through("*/"), Some(" ")),
            '-' | '0'..='9' | 'N' | 'I' => {
                let is_in_word = |it: char| it.is_ascii_alphanumeric() || "+-.".contains(it);
                let length = rest.find(|it| !is_in_word(it)).unwrap_or(rest.len());
                let is_not_finite = rest[..length].parse().is_ok_and(|it: f64| !it.is_finite());
                (length, is_not_finite.then_some("null"))
            }
            _ => (first.len_utf8(), None),
        };
        out.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    out
}

/// The length of the escape that `text` starts with, and its replacement if it needs one.
fn escape(text: &str) -> (usize, Option<&'static str>) {
    let unit = |at: usize| {
        let digits = text.get(at..)?.strip_prefix("\\u")?.get(..4)?;
        u16::from_str_radix(digits, 16).ok()
    };
    match (unit(0), unit(6)) {
        (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, None),
        (Some(0xd800..0xe000), _) => (6, Some("\u{fffd}")),
        _ => (text.chars().take(2).map(char::len_utf8).sum(), None),
    }
}

//! Respells an ECMA-262 expression for regex-syntax. A lookaround becomes a named group.

use regex_syntax::hir::Capture;

const LOOKAROUNDS: [(&str, &str); 4] = [
    ("?=", "ahead"),
    ("?!", "not_ahead"),
    ("?<=", "behind"),
    ("?<!", "not_behind"),
];

pub(super) struct Lookaround {
    pub is_ahead: bool,
    pub is_negated: bool,
}

impl Lookaround {
    pub fn of(group: &Capture) -> Option<Self> {
        group.name.as_deref().map(|name| Self {
            is_ahead: name.contains("ahead"),
            is_negated: name.starts_with("not"),
        })
    }
}

pub(super) fn translate(source: &str) -> Option<String> {
    let (mut out, mut rest) = (String::new(), source);
    while let Some(character) = take(&mut rest) {
        match character {
            '\\' => escape(&mut rest, false, &mut out)?,
            '[' if eat(&mut rest, "^]") => out.push_str("(?s:.)"),
            '[' => class(&mut rest, &mut out)?,
            '(' => group(&mut rest, &mut out)?,
            '{' if !is_quantifier(rest) => out.push_str("\\{"),
            other => out.push(other),
        }
    }
    Some(out)
}

fn take(rest: &mut &str) -> Option<char> {
    let character = rest.chars().next()?;
    *rest = &rest[character.len_utf8()..];
    Some(character)
}

fn eat(rest: &mut &str, prefix: &str) -> bool {
    let after = rest.strip_prefix(prefix);
    *rest = after.unwrap_or(rest);
    after.is_some()
}

fn is_quantifier(rest: &str) -> bool {
    let after = rest.trim_start_matches(|it: char| it.is_ascii_digit() || it == ',');
    rest.starts_with(|it: char| it.is_ascii_digit()) && after.starts_with('}')
}

fn group(rest: &mut &str, out: &mut String) -> Option<()> {
    if let Some((_, name)) = LOOKAROUNDS.iter().find(|(opener, _)| eat(rest, opener)) {
        out.push_str(&format!("(?P<{name}{}>", out.len()));
    } else if eat(rest, "?<") || eat(rest, "?P<") {
        *rest = rest.split_once('>')?.1;
        out.push_str("(?:");
    } else {
        out.push('(');
    }
    Some(())
}

fn class(rest: &mut &str, out: &mut String) -> Option<()> {
    out.push_str(if eat(rest, "^") { "[^" } else { "[" });
    loop {
        let is_set = |text: &str| {
            ["\\d", "\\w", "\\s", "\\p"]
                .iter()
                .any(|it| text.starts_with(it))
        };
        let starts_no_range = is_set(rest);
        class_member(rest, out)?;
        // Anywhere else a hyphen is itself.
        let ends_range = |after: &str| !after.starts_with(']') && !is_set(after);
        if !starts_no_range && rest.strip_prefix('-').is_some_and(ends_range) {
            out.push(take(rest)?);
            class_member(rest, out)?;
        }
        if eat(rest, "]") {
            out.push(']');
            return Some(());
        }
    }
}

fn class_member(rest: &mut &str, out: &mut String) -> Option<()> {
    match take(rest)? {
        '\\' => escape(rest, true, out)?,
        other => regex_syntax::escape_into(other.encode_utf8(&mut [0; 4]), out),
    }
    Some(())
}

fn escape(rest: &mut &str, is_in_class: bool, out: &mut String) -> Option<()> {
    match take(rest)? {
        'd' => out.push_str("[0-9]"),
        'D' => out.push_str("[^0-9]"),
        'w' => out.push_str("[0-9A-Za-z_]"),
        'W' => out.push_str("[^0-9A-Za-z_]"),
        'b' if is_in_class => out.push_str("\\x08"),
        '0' => out.push_str("\\x00"),
        'Z' => out.push_str("\\z"),
        // A backreference.
        '1'..='9' | 'k' => return None,
        letter @ ('p' | 'P' | 'u' | 'x') if rest.starts_with('{') => {
            let (braced, after) = rest.split_at(rest.find('}')? + 1);
            out.extend(['\\', letter]);
            out.push_str(braced);
            *rest = after;
        }
        letter if letter.is_ascii_alphabetic() => out.extend(['\\', letter]),
        other => regex_syntax::escape_into(other.encode_utf8(&mut [0; 4]), out),
    }
    Some(())
}

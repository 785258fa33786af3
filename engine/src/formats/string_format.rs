//! Strings that consumers parse into another type: the syntax of each, and a harmless value.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use super::pattern::Pattern;

pub(super) struct StringFormat {
    names: &'static [&'static str],
    pub zero: &'static str,
    pub syntax: Pattern,
    /// What the syntax leaves unsaid.
    check: fn(&str) -> bool,
}

impl StringFormat {
    /// By its name in JSON Schema.
    pub fn named(name: &str) -> Option<&'static Self> {
        static ALL: LazyLock<Vec<StringFormat>> = LazyLock::new(all);
        ALL.iter().find(|format| format.is_named(name))
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names.contains(&name)
    }

    pub fn accepts(&self, text: &str) -> bool {
        self.syntax.matches(text) == Some(true) && (self.check)(text)
    }
}

fn all() -> Vec<StringFormat> {
    let date = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])";
    let offset = r"(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";
    let time = format!(r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?{offset}");
    let label = r"[\p{L}\d]([\p{L}\d-]{0,61}[\p{L}\d])?";
    let atom = r"[\p{L}\d!#$%&'*+/=?^_`{|}~-]+";
    let byte = r"(\d|[1-9]\d|1\d\d|2[0-4]\d|25[0-5])";
    let uri = r"([\w.~:/?#@!$&'()*+,;=-]|[^\x00-\x7f]|%[\da-fA-F]{2})*";
    let hex = r"[\da-fA-F]";
    let pointer = r"(/([^~/]|~[01])*)*";
    let format = |names, zero, syntax: &str, check| StringFormat {
        names,
        zero,
        syntax: Pattern::new(&format!("^(?:{syntax})$")),
        check,
    };
    let any: fn(&str) -> bool = |_| true;
    vec![
        format(
            &["date"][..],
            "1970-01-01",
            date,
            is_day as fn(&str) -> bool,
        ),
        format(
            &["date-time"],
            "1970-01-01T00:00:00Z",
            &format!("{date}T{time}"),
            is_day,
        ),
        format(&["time"], "00:00:00Z", &time, any),
        // ISO 8601's, which JSON Schema lacks.
        format(
            &["date-with-offset"],
            "1970-01-01Z",
            &format!("{date}{offset}"),
            is_day,
        ),
        format(
            &["duration"],
            "PT0S",
            r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?)",
            any,
        ),
        format(
            &["uuid"],
            "00000000-0000-0000-0000-000000000000",
            &format!("{hex}{{8}}(-{hex}{{4}}){{3}}-{hex}{{12}}"),
            any,
        ),
        format(
            &["email", "idn-email"],
            // Java's validator knows the top-level domains, and refuses `.invalid`.
            "masked@example.com",
            &format!(r"{atom}(\.{atom})*@({label}\.)+\p{{L}}{label}"),
            any,
        ),
        format(
            &["ipv4"],
            "0.0.0.0",
            &format!(r"{byte}(\.{byte}){{3}}"),
            any,
        ),
        format(
            &["ipv6"],
            "::",
            &format!("({hex}{{0,4}}:){{2}}[\\da-fA-F:.]*"),
            |text| text.parse::<Ipv6Addr>().is_ok(),
        ),
        format(
            &["hostname", "idn-hostname"],
            "example.com",
            &format!(r"{label}(\.{label})*"),
            |text| text.len() <= 253,
        ),
        format(
            &["uri", "iri", "url"],
            "https://example.com/",
            &format!(r"[A-Za-z][A-Za-z\d+.-]*:(?=.){uri}"),
            any,
        ),
        format(&["uri-reference", "iri-reference"], "", uri, any),
        format(&["json-pointer"], "", pointer, any),
        format(
            &["relative-json-pointer"],
            "0",
            &format!(r"(0|[1-9]\d*)(#|{pointer})"),
            any,
        ),
        format(&["regex"], "", "[^]*", |text| {
            Pattern::new(text).matches("").is_some()
        }),
        // `byte` is OpenAPI's name, and the others are values of `contentEncoding`.
        format(
            &["base64", "byte"],
            "",
            r"([A-Za-z\d+/]{4})*([A-Za-z\d+/]{2}==|[A-Za-z\d+/]{3}=)?",
            any,
        ),
        format(
            &["base64url"],
            "",
            r"([\w-]{4})*([\w-]{2}(==)?|[\w-]{3}=?)?",
            any,
        ),
        format(
            &["base32"],
            "",
            r"([A-Z2-7]{8})*([A-Z2-7]{2}[A-Z2-7=]{6})?",
            any,
        ),
        format(&["base16"], "", &format!("({hex}{{2}})*"), any),
    ]
}

/// Whether the `YYYY-MM-DD` that a text starts with is in the calendar.
fn is_day(text: &str) -> bool {
    let number = |range| text.get(range).and_then(|it: &str| it.parse::<u32>().ok());
    let [Some(year), Some(month), Some(day)] = [0..4, 5..7, 8..10].map(number) else {
        return false;
    };
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let days = match month {
        2 => 28 + u32::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    year > 0 && day <= days
}

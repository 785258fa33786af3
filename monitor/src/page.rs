//! What our HTML pages share. Each needs nothing else, and has no script.

/// The start of a page, up to its heading.
pub(crate) fn head(title: &str, style: &str) -> String {
    format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><title>{title}</title><style>{style}</style><h1>{title}</h1>"#
    )
}

pub(crate) fn escape(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    entities.iter().fold(
        text.replace(char::is_control, "?"),
        |text, (character, entity)| text.replace(*character, entity),
    )
}

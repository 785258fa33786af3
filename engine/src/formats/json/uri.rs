//! As much of RFC 3986 as `$id` and `$ref` need. A base may itself be relative, or empty.

/// Resolves an address against a base. Neither has a fragment.
pub(super) fn join(base: &str, address: &str) -> String {
    let (origin, path) = split(base);
    let (origin, path) = match split(address) {
        ("", "") => return base.into(),
        ("", own) if own.starts_with('/') => (origin.into(), own.into()),
        ("", own) => {
            let root = if origin.contains("//") { "/" } else { "" };
            let folder = path.rfind('/').map_or(root, |at| &path[..=at]);
            (origin.into(), format!("{folder}{own}"))
        }
        (host, own) if host.starts_with("//") => (format!("{}{host}", scheme(base)), own.into()),
        (origin, own) => (origin.to_owned(), own.to_owned()),
    };
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "." => {}
            ".." => drop(segments.pop_if(|last: &mut &str| !last.is_empty())),
            _ => segments.push(segment),
        }
    }
    origin + &segments.join("/")
}

/// With its colon.
fn scheme(uri: &str) -> &str {
    let end = uri
        .find([':', '/'])
        .filter(|&at| uri[at..].starts_with(':'));
    end.map_or("", |end| &uri[..=end])
}

/// The scheme and host, and the path.
fn split(uri: &str) -> (&str, &str) {
    let rest = &uri[scheme(uri).len()..];
    let host = match rest.strip_prefix("//") {
        Some(after) => 2 + after.find('/').unwrap_or(after.len()),
        None => 0,
    };
    uri.split_at(uri.len() - rest.len() + host)
}

pub(super) fn percent_decoded(fragment: &str) -> String {
    let mut pieces = fragment.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece
            .get(..2)
            .and_then(|digits| u8::from_str_radix(digits, 16).ok())
        {
            Some(byte) => bytes.extend([&[byte], &piece.as_bytes()[2..]].concat()),
            None => bytes.extend([b"%", piece.as_bytes()].concat()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

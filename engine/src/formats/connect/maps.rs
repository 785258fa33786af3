//! Maps whose keys are not strings, which the converter writes as arrays of `[key, value]`.

use foldhash::HashSet;

use super::schema::Shape;
use crate::formats::json::{Scanner, Shape as _};
use crate::walk::{Container, WalkResult};

/// Reads one value, and counts the entries of its maps whose key an earlier entry has.
pub(super) fn repeated_keys(
    shape: &Shape,
    shapes: &[Shape],
    scanner: &mut Scanner,
) -> WalkResult<usize> {
    let closer = match scanner.peek() {
        Some(b'{') => b'}',
        Some(b'[') => b']',
        _ => return scanner.skip(0).map(|()| 0),
    };
    scanner.at += 1;
    let has_entries = closer == b']' && shape.container(false) == Some(Container::Map);
    let (mut keys, mut buffer) = (HashSet::default(), Vec::new());
    let (mut count, mut index, mut has_more) = (0, 0, !scanner.eat(closer));
    while has_more {
        if has_entries && let Some(key) = key_of(Scanner::new(scanner.bytes, scanner.at)) {
            count += usize::from(!keys.insert(key));
        }
        let inner = match closer {
            b'}' => shape.member(scanner.name()?.text(&mut buffer)).1,
            _ => shape.element(index),
        };
        match inner {
            Some(inner) => count += repeated_keys(&shapes[inner], shapes, scanner)?,
            None => scanner.skip(0)?,
        }
        (index, has_more) = (index + 1, scanner.has_more(closer)?);
    }
    Ok(count)
}

fn key_of(mut entry: Scanner<'_>) -> Option<&[u8]> {
    entry.eat(b'[').then(|| entry.peek())??;
    let start = entry.at;
    entry.skip(0).ok()?;
    Some(&entry.bytes[start..entry.at])
}

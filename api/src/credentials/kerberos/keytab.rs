//! Keytab files, as MIT's and Heimdal's tools and Windows' ktpass write them.

use super::Principal;
use super::key::Key;

const VERSION: [u8; 2] = [5, 2];

pub struct Entry {
    pub principal: Principal,
    pub version: u32,
    /// `None` for an encryption type that is not supported.
    pub key: Option<Key>,
}

/// Also takes one in base64, which is how a store of text holds it.
pub fn parse(bytes: &[u8]) -> Option<Vec<Entry>> {
    match bytes.strip_prefix(&VERSION) {
        Some(body) => entries(body),
        None => entries(
            base64_simd::forgiving_decode_to_vec(bytes)
                .ok()?
                .strip_prefix(&VERSION)?,
        ),
    }
}

fn entries(mut rest: &[u8]) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    // Fewer than four bytes are a line end that some tool has added.
    while let Some(size @ (..=-1 | 1..)) = fixed(&mut rest).map(i32::from_be_bytes) {
        let bytes = rest.split_off(..size.unsigned_abs() as usize)?;
        // A negative size is the hole that a removed entry leaves.
        if size > 0 {
            entries.push(entry(bytes)?);
        }
    }
    Some(entries)
}

fn entry(mut bytes: &[u8]) -> Option<Entry> {
    let rest = &mut bytes;
    let count = u16::from_be_bytes(fixed(rest)?);
    let mut text = || Some(str::from_utf8(counted(rest)?).ok()?.to_owned());
    let realm = text()?;
    let names = (0..count).map(|_| text()).collect::<Option<_>>()?;
    let [_name_type_and_time @ .., short_version] = fixed::<9>(rest)?;
    let kind = u16::from_be_bytes(fixed(rest)?);
    let key = Key::new(kind.into(), counted(rest)?);
    let version = fixed(rest).map(u32::from_be_bytes).filter(|it| *it != 0);
    Some(Entry {
        principal: Principal { names, realm },
        version: version.unwrap_or(short_version.into()),
        key,
    })
}

fn fixed<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn counted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u16::from_be_bytes(fixed(rest)?);
    rest.split_off(..usize::from(length))
}

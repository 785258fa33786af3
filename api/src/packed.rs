//! Lists of thousands of small values of one size, as one base64 string.

use base64_simd::STANDARD;
use serde::{Deserialize, Deserializer, Serializer, de};

pub(crate) trait Packed: Sized {
    const SIZE: usize;

    fn pack(&self, out: &mut Vec<u8>);

    /// Takes its bytes from the front.
    fn unpack(bytes: &mut &[u8]) -> Option<Self>;
}

pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (&taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(taken)
}

pub(crate) fn serialize<T: Packed, S: Serializer>(list: &[T], out: S) -> Result<S::Ok, S::Error> {
    let mut bytes = Vec::with_capacity(list.len() * T::SIZE);
    list.iter().for_each(|it| it.pack(&mut bytes));
    out.serialize_str(&STANDARD.encode_to_string(bytes))
}

pub(crate) fn deserialize<'de, T: Packed, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    let bytes = STANDARD.decode_to_vec(String::deserialize(input)?).ok();
    let unpack = |bytes: Vec<u8>| {
        let items = bytes.chunks(T::SIZE);
        items.map(|mut it| T::unpack(&mut it)).collect()
    };
    (bytes.and_then(unpack)).ok_or_else(|| de::Error::custom("a packed list is malformed"))
}

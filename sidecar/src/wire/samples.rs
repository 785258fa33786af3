//! Batches for tests.

use super::batch::{Batch, HEADER_SIZE, Sequence};
use super::compression::Codec;
use super::record::Record;

/// Records with no key and no header, numbered from 0.
pub fn records(values: &[Vec<u8>]) -> Vec<u8> {
    let mut record = Record::next(&mut &b"\x0c\0\0\0\x01\x01\0"[..]).unwrap();
    let mut encoded = Vec::new();
    for value in values {
        record.value = Some(value);
        record.write(&mut encoded);
        record.offset_delta += 1;
    }
    encoded
}

pub fn batch(values: &[Vec<u8>], sequence: Option<Sequence>) -> Vec<u8> {
    let mut header = [0; HEADER_SIZE];
    (header[11], header[16]) = (49, 2);
    header[43..57].fill(0xff);
    if let Some(sequence) = sequence {
        header[43..51].copy_from_slice(&sequence.producer.to_be_bytes());
        header[51..53].copy_from_slice(&sequence.epoch.to_be_bytes());
        header[53..57].copy_from_slice(&sequence.first.to_be_bytes());
    }
    Batch::parse(&header)
        .unwrap()
        .piece(&records(values), 0..values.len(), Codec::None)
        .unwrap()
}

/// Values that do not compress.
pub fn random(count: usize, size: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = || (0..size).map(|_| random.u8(..)).collect();
    (0..count).map(|_| value()).collect()
}

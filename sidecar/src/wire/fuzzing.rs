//! Entry points for the targets in `fuzz/`, and for the seeded tests. They panic on a wrong result.

use super::addresses::Addresses;
use super::api::{self, Head};
use super::batch::{Batch, count_records, header_alone};
use super::record::Record;
use super::{Patch, code, fetch, lookups, produce, sasl, versions};

/// An API key, a version, and then a request or a response.
pub fn frame(input: &[u8]) {
    let [key, version, bytes @ ..] = input else {
        return;
    };
    let head = Head {
        key: (*key).into(),
        version: (*version).into(),
        correlation: 0,
    };
    if !head.is_supported() {
        return;
    }
    let _ = (
        head.membership(bytes),
        versions::software(head, bytes),
        produce::new_producer(head, bytes),
        lookups::configs(head, bytes, |_, _| {}),
        sasl::Handshake::parse(head, bytes),
        sasl::Challenge::parse(head, bytes),
    );
    let mut patch = Patch::default();
    let addresses = match head.key {
        api::PRODUCE => {
            if let Ok(request) = produce::Request::parse(head, bytes) {
                let edits = (0..).map(|at| {
                    if at % 2 == 0 {
                        produce::Edit::Replace(vec![1; 200])
                    } else {
                        produce::Edit::Remove
                    }
                });
                let edited = request
                    .edit(edits)
                    .map(|mut patch| patch.apply(bytes).concat());
                assert!(edited.is_none_or(|it| produce::Request::parse(head, &it).is_ok()));
            }
            produce::Response::parse(head, bytes).map(|response| {
                for entry in response.topics.iter().flat_map(|it| &it.partitions) {
                    assert_eq!(entry.with_outcome(bytes, 0, 0).len(), entry.range.len());
                }
                response.addresses
            })
        }
        api::FETCH | api::SHARE_FETCH => {
            let _ = fetch::Request::parse(head, bytes);
            if let Ok(cut) = fetch::CutOff::find(head, bytes) {
                assert!(cut.length.range.end + cut.length.value > bytes.len());
            }
            fetch::Response::parse(head, bytes).map(|response| {
                response
                    .partitions
                    .iter()
                    .for_each(|it| it.fail(head, code::CORRUPT_MESSAGE, &mut patch));
                if head.key == api::SHARE_FETCH {
                    response.add_failures(head, &[([1; 16], 0)], code::CORRUPT_MESSAGE, &mut patch);
                }
                response.addresses
            })
        }
        api::API_VERSIONS => {
            versions::narrow(head, bytes, &mut patch).map(|_| Addresses::default())
        }
        _ => Addresses::parse(head, bytes, |_, _| {}),
    };
    if addresses.is_ok_and(|it| {
        it.rewrite(head, &mut patch, "local", |_, _| Ok::<_, ()>(1))
            .is_ok()
    }) {
        patch.apply(bytes);
    }
}

/// A batch, whatever its CRC. Returns how many records could be read and written back.
pub fn batch(bytes: &[u8]) -> usize {
    count_records(bytes);
    count_records(&header_alone(bytes));
    let (mut buffer, mut count) = (Vec::new(), 0);
    let Ok(codec) = Batch::parse(bytes).and_then(|batch| batch.codec()) else {
        return 0;
    };
    let mut records = codec
        .decompress(&bytes[super::batch::HEADER_SIZE..], &mut buffer, 1 << 20)
        .unwrap_or_default();
    while let Ok(record) = Record::next(&mut records) {
        let _ = record.each_header(|_, _| {});
        let mut written = Vec::new();
        record.write(&mut written);
        let again = Record::next(&mut written.as_slice())
            .map(|it| (it.offset_delta, it.key, it.value, it.headers));
        assert_eq!(
            again,
            Ok((
                record.offset_delta,
                record.key,
                record.value,
                record.headers
            ))
        );
        count += 1;
    }
    count
}

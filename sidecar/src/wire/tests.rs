//! The walkers against another implementation of the protocol, in every version that it knows.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, StrBytes};

use super::addresses::Addresses;
use super::api::{self, Head};
use super::compression::Codec;
use super::writer::put_varint;
use super::{Patch, Reader, WireError, batch, fetch, fuzzing, lookups, produce, versions};

fn head(key: i16, version: i16) -> Head {
    Head {
        key,
        version,
        correlation: 0,
    }
}

fn encode<R: Encodable + HeaderVersion>(response: &R, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    ResponseHeader::default()
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    response.encode(&mut bytes, version).unwrap();
    bytes
}

fn addresses_in(head: Head, response: &[u8]) -> Addresses<'_> {
    match head.key {
        api::PRODUCE => produce::Response::parse(head, response).unwrap().addresses,
        api::FETCH | api::SHARE_FETCH => fetch::Response::parse(head, response).unwrap().addresses,
        _ => Addresses::parse(head, response, |_, _| {}).unwrap(),
    }
}

/// `make` gives a response that names one broker.
fn assert_rewritten<R: Encodable + HeaderVersion + Message>(
    key: i16,
    first: i16,
    make: impl Fn(i16, StrBytes, i32) -> R,
) {
    let mut random = fastrand::Rng::with_seed(key as u64);
    for version in first.max(R::VERSIONS.min)..=R::VERSIONS.max {
        let (head, mut patch) = (head(key, version), Patch::default());
        let real = encode(&make(version, "broker".into(), 9092), version);
        // Long enough to lengthen every size around it.
        let local = "h".repeat(200);
        addresses_in(head, &real)
            .rewrite(head, &mut patch, &local, |_, port| Ok::<_, ()>(port + 1))
            .unwrap();
        assert_eq!(
            patch.apply(&real).concat(),
            encode(&make(version, local.into(), 9093), version),
            "{key} v{version}"
        );

        for _ in 0..200 {
            fuzzing::frame(
                &[
                    &[key as u8, version as u8],
                    &damaged(&mut random, &real)[..],
                ]
                .concat(),
            );
        }
    }
}

fn damaged(random: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes[..bytes.len() - random.usize(..2) * random.usize(..bytes.len())].to_vec();
    let at = random.usize(..bytes.len());
    bytes[at] = random.u8(..);
    bytes
}

macro_rules! node {
    ($kind:ty, $host:expr, $port:expr) => {
        vec![<$kind>::default().with_host($host).with_port($port)]
    };
}

#[test]
fn every_address_in_every_response_is_rewritten() {
    assert_rewritten(api::METADATA, 0, |_, host, port| {
        MetadataResponse::default().with_brokers(node!(
            metadata_response::MetadataResponseBroker,
            host,
            port
        ))
    });
    assert_rewritten(
        api::FIND_COORDINATOR,
        0,
        |version, host, port| match version {
            ..4 => FindCoordinatorResponse::default()
                .with_host(host)
                .with_port(port),
            _ => FindCoordinatorResponse::default().with_coordinators(node!(
                find_coordinator_response::Coordinator,
                host,
                port
            )),
        },
    );
    assert_rewritten(api::DESCRIBE_CLUSTER, 0, |_, host, port| {
        DescribeClusterResponse::default().with_brokers(node!(
            describe_cluster_response::DescribeClusterBroker,
            host,
            port
        ))
    });
    assert_rewritten(api::PRODUCE, 10, |_, host, port| {
        ProduceResponse::default().with_node_endpoints(node!(
            produce_response::NodeEndpoint,
            host,
            port
        ))
    });
    assert_rewritten(api::FETCH, 16, |_, host, port| {
        let partitions = vec![fetch_response::PartitionData::default()];
        let topics =
            vec![fetch_response::FetchableTopicResponse::default().with_partitions(partitions)];
        FetchResponse::default()
            .with_responses(topics)
            .with_node_endpoints(node!(fetch_response::NodeEndpoint, host, port))
    });
    assert_rewritten(api::SHARE_FETCH, 0, |_, host, port| {
        ShareFetchResponse::default().with_node_endpoints(node!(
            share_fetch_response::NodeEndpoint,
            host,
            port
        ))
    });
    assert_rewritten(api::SHARE_ACKNOWLEDGE, 0, |_, host, port| {
        let partitions = vec![share_acknowledge_response::PartitionData::default()];
        let topics = vec![
            share_acknowledge_response::ShareAcknowledgeTopicResponse::default()
                .with_partitions(partitions),
        ];
        ShareAcknowledgeResponse::default()
            .with_responses(topics)
            .with_node_endpoints(node!(share_acknowledge_response::NodeEndpoint, host, port))
    });
}

#[test]
fn a_newer_brokers_versions_are_narrowed_and_its_unknown_requests_hidden() {
    let offering = |keys: &[(i16, i16)]| {
        let key = |&(key, newest)| {
            api_versions_response::ApiVersion::default()
                .with_api_key(key)
                .with_max_version(newest)
        };
        ApiVersionsResponse::default().with_api_keys(keys.iter().map(key).collect())
    };
    for version in 0..=4 {
        let (real, mut patch) = (
            encode(&offering(&[(0, 99), (500, 1), (8, 99)]), version),
            Patch::default(),
        );
        versions::narrow(head(api::API_VERSIONS, version), &real, &mut patch).unwrap();
        assert_eq!(
            patch.apply(&real).concat(),
            encode(&offering(&[(0, 13), (8, 99)]), version)
        );
    }
}

#[test]
fn the_topics_of_metadata_are_found_in_every_version() {
    for version in MetadataResponse::VERSIONS.min..=MetadataResponse::VERSIONS.max {
        let partition = metadata_response::MetadataResponsePartition::default()
            .with_replica_nodes(vec![BrokerId(1), BrokerId(2)]);
        let topic = |name: &'static str| {
            metadata_response::MetadataResponseTopic::default()
                .with_name(Some(TopicName(name.into())))
                .with_partitions(vec![partition.clone(); 2])
        };
        let topics = vec![topic("a"), topic("missing").with_error_code(3), topic("b")];
        let real = encode(&MetadataResponse::default().with_topics(topics), version);
        let mut names = Vec::new();
        Addresses::parse(head(api::METADATA, version), &real, |_, name| {
            names.push(name.to_owned())
        })
        .unwrap();
        assert_eq!(names, ["a", "b"], "v{version}");
    }
}

#[test]
fn the_settings_of_several_topics_are_asked_for_and_read_in_every_version() {
    use describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
    let config = |name: &'static str, value: &'static str| {
        DescribeConfigsResourceResult::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
    };
    let topic =
        |name: &'static str| DescribeConfigsResult::default().with_resource_name(name.into());
    let configs = vec![
        config("max.message.bytes", "9000"),
        config("compression.type", "lz4"),
    ];
    let results = vec![
        topic("a").with_configs(configs),
        topic("b").with_error_code(29),
    ];
    let known = lookups::Configs {
        max_message_bytes: Some(9000),
        is_compacted: None,
        stored_codec: Some(Codec::Lz4.bits()),
    };
    for version in 1..=4 {
        let head = head(api::DESCRIBE_CONFIGS, version);
        let mut asked = Bytes::from(lookups::configs_request(head, &["a".into(), "b".into()]));
        RequestHeader::decode(&mut asked, DescribeConfigsRequest::header_version(version)).unwrap();
        let request = DescribeConfigsRequest::decode(&mut asked, version).unwrap();
        assert_eq!((request.resources.len(), asked.len()), (2, 0));

        let real = encode(
            &DescribeConfigsResponse::default().with_results(results.clone()),
            version,
        );
        let mut found = Vec::new();
        lookups::configs(head, &real, |name, it| found.push((name.to_owned(), it))).unwrap();
        assert_eq!(
            found,
            [("a".into(), known), ("b".into(), Default::default())]
        );
    }
}

/// An empty partition, and then one with 1,000 bytes of records.
fn fetched(version: i16) -> Vec<u8> {
    let partition = |index, size| {
        let data = fetch_response::PartitionData::default().with_partition_index(index);
        data.with_records(Some(vec![7; size].into()))
    };
    let topic = fetch_response::FetchableTopicResponse::default()
        .with_partitions(vec![partition(0, 0), partition(5, 1000)]);
    encode(
        &FetchResponse::default().with_responses(vec![topic]),
        version,
    )
}

#[test]
fn the_records_in_which_a_response_is_cut_off_are_found_in_every_version() {
    for version in FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max {
        let (head, real) = (head(api::FETCH, version), fetched(version));
        let start = fetch::Response::parse(head, &real).unwrap().partitions[0].start();
        for end in 0..real.len() {
            let cut = fetch::CutOff::find(head, &real[..end]).ok();
            let found = cut.map(|it| (it.index, it.length.value, it.length.range.end));
            assert_eq!(
                found,
                (start..start + 1000)
                    .contains(&end)
                    .then_some((5, 1000, start))
            );
        }
    }
}

#[test]
fn a_storage_error_is_given_as_a_broker_gives_it_to_each_version() {
    for (version, expected) in [(4, 6), (5, 6), (6, 56), (16, 56)] {
        let (head, real, mut patch) = (
            head(api::FETCH, version),
            fetched(version),
            Patch::default(),
        );
        fetch::Response::parse(head, &real).unwrap().partitions[0].fail(head, 56, &mut patch);
        let mut bytes = Bytes::from(patch.apply(&real).concat());
        ResponseHeader::decode(&mut bytes, FetchResponse::header_version(version)).unwrap();
        let response = FetchResponse::decode(&mut bytes, version).unwrap();
        assert_eq!(response.responses[0].partitions[1].error_code, expected);
    }
}

#[test]
fn a_refusal_decodes_in_every_version() {
    for version in ProduceResponse::VERSIONS.min..=ProduceResponse::VERSIONS.max {
        let (head, mut patch) = (head(api::PRODUCE, version), Patch::default());
        let (empty, entry) = (
            produce::Response::empty(head),
            produce::refusal(head, 3, 87, "why", [(1, "this")].into_iter()),
        );
        produce::Response::parse(head, &empty)
            .unwrap()
            .add([(vec![b't'; 16], vec![entry])].into(), &mut patch);
        let mut bytes = Bytes::from(patch.apply(&empty).concat());
        ResponseHeader::decode(&mut bytes, ProduceResponse::header_version(version)).unwrap();
        let partition = &ProduceResponse::decode(&mut bytes, version)
            .unwrap()
            .responses[0]
            .partition_responses[0];
        assert_eq!(
            (
                partition.index,
                partition.error_code,
                partition.record_errors.len()
            ),
            (3, 87, usize::from(version >= 8))
        );
    }
}

#[test]
fn a_batch_survives_every_codec_and_a_damaged_one_is_only_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut empty = [0; batch::HEADER_SIZE];
    (empty[11], empty[16]) = (49, 2);
    let records = b"\x18\0\0\0\x02k\x02v\x02\x02h\x02x".repeat(50);
    for codec in [
        Codec::None,
        Codec::Gzip,
        Codec::RawSnappy,
        Codec::XerialSnappy,
        Codec::Lz4,
        Codec::Zstd,
    ] {
        let whole = batch::Batch::parse(&empty)
            .unwrap()
            .rebuild(&records, 50, codec)
            .unwrap();
        assert_eq!(
            batch::Batch::parse(&whole)
                .unwrap()
                .records(&mut Vec::new(), 1000),
            Ok(&records[..])
        );
        assert_eq!(fuzzing::batch(&whole), 50);
        for _ in 0..500 {
            assert!(fuzzing::batch(&damaged(&mut random, &whole)) <= 100);
        }
    }
}

#[test]
fn a_varint_that_is_cut_off_or_too_large_for_its_type_is_an_error() {
    let reader = |bytes| Reader::new(bytes, false);
    for cut in [&[][..], &[0x80], &[0xff; 9]] {
        assert_eq!(reader(cut).varlong(), Err(WireError::Truncated));
    }
    for endless in [&[0x80; 10][..], &[0xff; 100]] {
        assert_eq!(reader(endless).varlong(), Err(WireError::Length));
    }
    let bit_32 = &[0x80, 0x80, 0x80, 0x80, 0x10];
    assert_eq!(reader(bit_32).varlong(), Ok(1 << 32));
    assert_eq!(reader(bit_32).varint(), Err(WireError::Length));
    assert_eq!(reader(bit_32).zigzag(), Err(WireError::Length));
    // A broker takes a number that is longer than it need be.
    assert_eq!(reader(&[0x81, 0x80, 0]).varint(), Ok(1));
}

#[test]
fn a_signed_varint_is_zigzag() {
    for (value, encoded) in [
        (-1, &[1][..]),
        (64, &[0x80, 1]),
        (i32::MIN, &[0xff, 0xff, 0xff, 0xff, 0x0f]),
    ] {
        let mut written = Vec::new();
        put_varint(&mut written, value);
        assert_eq!(written, encoded);
        assert_eq!(Reader::new(encoded, false).zigzag(), Ok(value));
    }
}

#[test]
fn a_fetch_request_gives_its_limits_in_every_version() {
    use fetch_request::{FetchPartition, FetchTopic};
    for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
        let topic = |limits: [i32; 2]| {
            let partitions =
                limits.map(|it| FetchPartition::default().with_partition_max_bytes(it));
            FetchTopic::default().with_partitions(partitions.into())
        };
        let request = FetchRequest::default()
            .with_max_bytes(7000)
            .with_topics(vec![topic([900, 800]), topic([600, 700])]);
        let mut bytes = Vec::new();
        RequestHeader::default()
            .encode(&mut bytes, FetchRequest::header_version(version))
            .unwrap();
        request.encode(&mut bytes, version).unwrap();
        let read = fetch::Request::parse(head(api::FETCH, version), &bytes).unwrap();
        let limits = (read.max_bytes(), read.partition_max_bytes);
        assert_eq!(limits, (7000, Some(600)), "version {version}");
    }
}

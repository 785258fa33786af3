//! Java and Python clients show the text that comes with a refusal, but the Rust client keeps only
//! the code. So the demo asks again on a bare socket, to print the words that were really sent.

use anyhow::Context;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiKey, ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use kafka_protocol::records::{
    Compression, NO_PARTITION_LEADER_EPOCH, NO_PRODUCER_EPOCH, NO_PRODUCER_ID, NO_SEQUENCE,
    NO_TIMESTAMP, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The first version of Produce whose response has errors for single records.
const VERSION: i16 = 8;

/// Produces `value`, and gives the reason for which it was refused.
pub async fn reason(address: &str, topic: &'static str, value: Vec<u8>) -> anyhow::Result<String> {
    let request = request(topic, value)?;
    let mut socket = TcpStream::connect(address).await?;
    socket.write_u32(request.len().try_into()?).await?;
    socket.write_all(&request).await?;
    let mut frame = vec![0; socket.read_u32().await?.try_into()?];
    socket.read_exact(&mut frame).await?;

    let mut frame = frame.as_slice();
    ResponseHeader::decode(&mut frame, ProduceResponse::header_version(VERSION))?;
    let topics = ProduceResponse::decode(&mut frame, VERSION)?
        .responses
        .into_iter();
    let mut errors = topics
        .flat_map(|it| it.partition_responses)
        .flat_map(|it| it.record_errors);
    let reason = errors.find_map(|error| error.batch_index_error_message);
    Ok(reason
        .context("the record was not refused with a reason")?
        .to_string())
}

fn request(topic: &'static str, value: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let record = Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
        producer_id: NO_PRODUCER_ID,
        producer_epoch: NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: NO_SEQUENCE,
        timestamp: NO_TIMESTAMP,
        key: None,
        value: Some(value.into()),
        headers: Default::default(),
    };
    let mut batch = Vec::new();
    let options = RecordEncodeOptions {
        version: 2,
        compression: Compression::None,
    };
    RecordBatchEncoder::encode(&mut batch, [&record], &options)?;
    let topic = TopicProduceData::default()
        .with_name(TopicName(StrBytes::from_static_str(topic)))
        .with_partition_data(vec![
            PartitionProduceData::default().with_records(Some(batch.into())),
        ]);

    let mut bytes = Vec::new();
    RequestHeader::default()
        .with_request_api_key(ApiKey::Produce as i16)
        .with_request_api_version(VERSION)
        .encode(&mut bytes, ProduceRequest::header_version(VERSION))?;
    ProduceRequest::default()
        .with_acks(1)
        .with_topic_data(vec![topic])
        .encode(&mut bytes, VERSION)?;
    Ok(bytes)
}

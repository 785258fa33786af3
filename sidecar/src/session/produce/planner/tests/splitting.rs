//! Split batches and their retries, against a model of a broker's checks of sequence numbers.

use std::collections::VecDeque;

use super::*;
use crate::wire::batch::{Draft, distance};
use crate::wire::record::Record;

const LIMIT: usize = 3000;
const OUT_OF_ORDER: i16 = code::OUT_OF_ORDER_SEQUENCE_NUMBER;

#[derive(Default)]
struct Broker {
    /// The number in each record.
    log: Vec<u32>,
    /// The first sequence number, the count and the offset of the last five batches.
    recent: VecDeque<(i32, i32, i64)>,
    /// For the next pieces: `None` takes one as usual.
    errors: VecDeque<Option<i16>>,
    /// For the next piece that is appended, as when replicas lag.
    late_error: Option<i16>,
    requests: usize,
}

impl Broker {
    fn append(&mut self, bytes: &[u8]) -> (i16, i64) {
        self.requests += 1;
        let (batch, offset) = (Batch::parse(bytes).unwrap(), self.log.len() as i64);
        if let Some(error) = self.errors.pop_front().flatten() {
            return (error, -1);
        }
        if bytes.len() > LIMIT {
            return (code::MESSAGE_TOO_LARGE, -1);
        }
        if let Some(Sequence { first, .. }) = batch.sequence() {
            let mut recent = self.recent.iter();
            if let Some(same) = recent.find(|it| (it.0, it.1) == (first, batch.count())) {
                return (code::NONE, same.2);
            }
            if self
                .recent
                .back()
                .is_some_and(|last| distance(last.0, first) != last.1)
            {
                return (OUT_OF_ORDER, -1);
            }
            self.recent.push_back((first, batch.count(), offset));
            self.recent.drain(..self.recent.len().saturating_sub(5));
        }
        let mut buffer = Vec::new();
        let mut records = batch.records(&mut buffer, 1 << 20).unwrap();
        for index in 0..batch.count() {
            let record = Record::next(&mut records).unwrap();
            assert_eq!(record.offset_delta, index);
            self.log.push(u32::from_be_bytes(
                *record.value.unwrap().first_chunk().unwrap(),
            ));
        }
        self.late_error
            .take()
            .map_or((code::NONE, offset), |error| (error, -1))
    }
}

/// One sending of the records with these numbers, which the rules lengthen to `size`.
#[derive(Clone)]
struct Attempt {
    numbers: std::ops::Range<u32>,
    first_sequence: Option<i32>,
    size: usize,
    limit: SizeLimit,
    /// The connection breaks once the broker has taken so many requests.
    answers: usize,
}

fn attempt(numbers: std::ops::Range<u32>, size: usize) -> Attempt {
    Attempt {
        first_sequence: Some(numbers.start as i32),
        numbers,
        size,
        limit: SizeLimit::known(LIMIT, Some(0)),
        answers: usize::MAX,
    }
}

impl Attempt {
    fn cut_off(self, answers: usize) -> Self {
        Self { answers, ..self }
    }

    /// The error and the offset that the client gets, if it gets any.
    fn send(&self, producer: &Producer, broker: &mut Broker) -> Option<(i16, i64)> {
        let values = |size| -> Vec<_> {
            let value = |number: u32| [&number.to_be_bytes()[..], &vec![0; size]].concat();
            self.numbers.clone().map(value).collect()
        };
        let sequence = |first| Sequence {
            producer: 7,
            epoch: 0,
            first,
        };
        let sent = samples::batch(&values(0), self.first_sequence.map(sequence));
        let (mut planner, last) = (
            producer.planner(&sent, ENFORCED),
            broker.requests.saturating_add(self.answers),
        );
        let mut step = planner.start(now());
        let save = |planner: &Planner| {
            planner
                .sent()
                .map(|it| producer.producers.save(it).unwrap())
        };
        loop {
            save(&planner);
            step = match step {
                Step::LookUpSettings { .. } => planner.on_settings(TopicSettings {
                    limit: self.limit,
                    is_compacted: None,
                }),
                Step::Inspect { resize, .. } => {
                    let records = &mut Draft::from(samples::records(&values(self.size)));
                    let plain_size = records.plain_size();
                    let outcome =
                        resize.encode(planner.batch().unwrap(), records, self.numbers.start);
                    let inspection = Inspection {
                        plain_size,
                        ..found(outcome.unwrap())
                    };
                    planner.on_inspection(inspection, |_| Fallback::Block, now())
                }
                Step::SendPiece(piece) => {
                    let answer = broker.append(&piece);
                    (broker.requests < last).then_some(())?;
                    planner.on_piece_response(answer.0, answer.1, now())
                }
                Step::SendPieceWithoutAck(piece) => {
                    broker.append(&piece);
                    planner.on_piece_sent(now())
                }
                Step::Forward { replacement, .. } => {
                    let (error, offset) = broker.append(&replacement.unwrap());
                    (broker.requests < last).then_some(())?;
                    let told = planner
                        .forwarded()
                        .on_response(error, &producer.producers, |_| {});
                    save(&planner);
                    return Some((told, offset));
                }
                Step::Delivered { base_offset, .. } => {
                    return Some((code::NONE, base_offset.unwrap_or(-1)));
                }
                Step::Relay(error) => return Some((error, -1)),
                Step::Refuse(refusal) | Step::Discard(refusal) => return Some((refusal.code, -1)),
            };
        }
    }

    /// As a client does: again, if it is told that the request timed out.
    fn finish(&self, producer: &Producer, broker: &mut Broker) -> i16 {
        match self.send(producer, broker).unwrap().0 {
            code::REQUEST_TIMED_OUT => self.send(producer, broker).unwrap().0,
            error => error,
        }
    }
}

fn with_journal(folder: &tempfile::TempDir) -> Producer {
    let producers = Producers::new(Some(folder.path().join("journal")));
    Producer {
        producers,
        ..Producer::new()
    }
}

fn numbers(count: u32) -> Vec<u32> {
    (0..count).collect()
}

#[test]
fn pieces_take_consecutive_numbers_and_the_client_gets_the_first_offset() {
    for first in [None, Some(0), Some(i32::MAX - 70)] {
        let (producer, mut broker) = (Producer::new(), Broker::default());
        for start in [0, 100] {
            let first_sequence = first.map(|it| it.wrapping_add(start as i32) & i32::MAX);
            let batch = Attempt {
                first_sequence,
                ..attempt(start..start + 100, 100)
            };
            assert_eq!(batch.send(&producer, &mut broker), Some((0, start.into())));
        }
        assert!(broker.requests > 6);
        assert_eq!(broker.log, numbers(200));
    }
}

#[test]
fn under_acks_0_every_piece_is_sent() {
    let (batch, mut broker) = (
        Attempt {
            first_sequence: None,
            ..attempt(0..100, 100)
        },
        Broker::default(),
    );
    batch.send(&Producer::with_acks(0), &mut broker);
    assert_eq!(broker.log, numbers(100));
}

#[test]
fn a_retry_resumes_wherever_it_was_cut_off_whatever_the_rules_or_the_process() {
    for (before, after) in [(100, 100), (100, 310), (310, 60), (100, 1), (900, 40)] {
        for (answers, restarts) in (1..40).flat_map(|it| [(it, false), (it, true)]) {
            let (mut producer, mut broker) = (Producer::new(), Broker::default());
            assert_eq!(attempt(0..37, 1).finish(&producer, &mut broker), 0);
            attempt(37..137, before)
                .cut_off(answers)
                .send(&producer, &mut broker);
            if restarts {
                producer = Producer::new();
            }
            let case = format!("{before} {after} {answers} {restarts}");
            assert_eq!(
                attempt(37..137, after).finish(&producer, &mut broker),
                0,
                "{case}"
            );
            assert_eq!(
                attempt(137..140, 1).finish(&producer, &mut broker),
                0,
                "{case}"
            );
            assert_eq!(broker.log, numbers(140), "{case}");
        }
    }
}

/// The producer sends five batches at a time and hears few of the answers, while the rules change
/// and the proxy restarts.
#[test]
fn every_record_is_stored_once_and_in_order_whatever_is_lost() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let counts = std::iter::repeat_with(|| random.u32(1..100));
        let ends = counts
            .take(20)
            .scan(0, |end, count| Some(*end + count).inspect(|it| *end = *it));
        let bounds: Vec<_> = [0].into_iter().chain(ends).collect();
        let folder = tempfile::tempdir().unwrap();
        let (mut producer, mut broker, mut heard) = (with_journal(&folder), Broker::default(), 0);
        while heard + 1 < bounds.len() {
            let (mut is_heard, mut is_unbroken) = (true, true);
            for pair in bounds[heard..].windows(2).take(5) {
                let batch = attempt(pair[0]..pair[1], random.usize(10..300));
                match random.u8(..12) {
                    0 => broker.late_error = Some(code::REQUEST_TIMED_OUT),
                    1 if !broker.log.is_empty() => {
                        broker.errors = [None, Some(NOT_LEADER)]
                            .into_iter()
                            .skip(random.usize(..2))
                            .collect()
                    }
                    _ => {}
                }
                let answer = batch
                    .cut_off(random.usize(1..60))
                    .send(&producer, &mut broker);
                let Some((error, _)) = answer else { break };
                // A broker gives this to the batches behind one that it did not take.
                let is_behind =
                    !is_unbroken && error == OUT_OF_ORDER && broker.log.len() < pair[0] as usize;
                assert!(
                    error == code::NONE || code::is_retriable(error) || is_behind,
                    "{seed}: {error}"
                );
                is_unbroken &= error == code::NONE;
                assert!(
                    error != code::NONE || broker.log.len() >= pair[1] as usize,
                    "{seed}"
                );
                is_heard &= error == code::NONE && random.bool();
                heard += usize::from(is_heard);
            }
            if random.u8(..4) == 0 {
                producer = with_journal(&folder);
            }
        }
        assert_eq!(broker.log, numbers(bounds[heard]), "{seed}");
    }
}

#[test]
fn a_batch_after_a_true_gap_is_never_acknowledged_and_is_searched_once() {
    for size in [1, 100] {
        let (producer, mut broker) = (Producer::new(), Broker::default());
        assert_eq!(attempt(0..100, 100).finish(&producer, &mut broker), 0);
        assert_eq!(
            attempt(150..250, size).finish(&producer, &mut broker),
            OUT_OF_ORDER
        );
        let requests = broker.requests;
        assert_eq!(
            attempt(150..250, size).finish(&producer, &mut broker),
            OUT_OF_ORDER
        );
        assert_eq!((broker.requests, broker.log), (requests + 1, numbers(100)));
    }
}

#[test]
fn a_batch_that_was_sent_whole_and_has_outgrown_the_limit_is_acknowledged_only_if_stored() {
    for loses_all_since in [None, Some(5)] {
        let (producer, mut broker) = (Producer::new(), Broker::default());
        for first in [0, 5] {
            assert_eq!(
                attempt(first..first + 5, 1).finish(&producer, &mut broker),
                0
            );
        }
        attempt(10..110, 1).cut_off(1).send(&producer, &mut broker);
        if let Some(kept) = loses_all_since {
            broker.log.truncate(kept);
            broker.recent.truncate(1);
        }
        let (answer, count) =
            loses_all_since.map_or(((code::NONE, 10), 110), |kept| ((OUT_OF_ORDER, -1), kept));
        assert_eq!(
            attempt(10..110, 100).send(&producer, &mut broker),
            Some(answer)
        );
        assert_eq!(broker.log, numbers(count as u32));
    }
}

/// A broker that knows nothing of a producer takes any number as its first.
#[test]
fn a_batch_that_a_later_one_overtook_is_never_acknowledged() {
    let (producer, mut broker) = (Producer::new(), Broker::default());
    assert_eq!(attempt(100..200, 100).finish(&producer, &mut broker), 0);
    assert_eq!(
        attempt(0..100, 100).finish(&producer, &mut broker),
        OUT_OF_ORDER
    );
}

#[test]
fn once_a_piece_is_stored_no_error_says_that_nothing_was_written() {
    for (errors, told) in [
        (vec![Some(NOT_LEADER)], NOT_LEADER),
        (vec![Some(code::INVALID_RECORD)], code::INVALID_RECORD),
        (vec![None, Some(NOT_LEADER)], code::REQUEST_TIMED_OUT),
        (
            vec![None, Some(code::NOT_ENOUGH_REPLICAS)],
            code::REQUEST_TIMED_OUT,
        ),
        (
            vec![None, Some(code::INVALID_RECORD)],
            code::UNKNOWN_SERVER_ERROR,
        ),
    ] {
        for first_sequence in [None, Some(0)] {
            let mut broker = Broker {
                errors: errors.clone().into(),
                ..Broker::default()
            };
            let batch = Attempt {
                first_sequence,
                ..attempt(0..100, 100)
            };
            assert_eq!(batch.send(&Producer::new(), &mut broker), Some((told, -1)));
        }
    }
}

#[test]
fn nor_does_the_proxys_own_refusal_of_a_retry_or_of_the_batches_behind_it() {
    for (outcome, told, behind) in [
        (
            unavailable(),
            code::REQUEST_TIMED_OUT,
            code::REQUEST_TIMED_OUT,
        ),
        (blocked(), code::UNKNOWN_SERVER_ERROR, OUT_OF_ORDER),
    ] {
        let producer = Producer::new();
        attempt(0..5, 1000)
            .cut_off(1)
            .send(&producer, &mut Broker::default());
        assert_eq!(
            error(producer.run(&idempotent(0, 0), ENFORCED, outcome).0).0,
            told
        );
        assert_eq!(error(producer.start(&idempotent(0, 5), ENFORCED)).0, behind);
    }
}

/// franz-go and KafkaJS give the numbers of a failed batch to the next records.
#[test]
fn other_records_under_the_numbers_of_stored_pieces_are_not_taken_for_them() {
    for errors in [
        vec![None, Some(code::INVALID_RECORD)],
        vec![None, Some(NOT_LEADER)],
    ] {
        for count in [3, 100] {
            let producer = Producer::new();
            let mut broker = Broker {
                errors: errors.clone().into(),
                ..Broker::default()
            };
            attempt(0..100, 100).send(&producer, &mut broker);
            let others = Attempt {
                first_sequence: Some(0),
                ..attempt(500..500 + count, 100)
            };
            assert_eq!(others.finish(&producer, &mut broker), OUT_OF_ORDER);
        }
    }
}

#[test]
fn nor_for_a_batch_that_was_stored_whole_with_no_answer() {
    for (count, size) in [(3, 1), (8, 1), (100, 100)] {
        let (producer, mut broker) = (Producer::new(), Broker::default());
        attempt(0..5, 1).cut_off(1).send(&producer, &mut broker);
        let others = Attempt {
            first_sequence: Some(0),
            ..attempt(500..500 + count, size)
        };
        assert_eq!(others.finish(&producer, &mut broker), OUT_OF_ORDER);
        assert_eq!(broker.log, numbers(5));
    }
}

#[test]
fn nor_after_a_restart_if_the_journal_was_kept() {
    for size in [1, 100] {
        let (folder, mut broker) = (tempfile::tempdir().unwrap(), Broker::default());
        let producer = with_journal(&folder);
        attempt(0..1, 1).send(&producer, &mut broker);
        attempt(1..2, 1).cut_off(1).send(&producer, &mut broker);
        let others = Attempt {
            first_sequence: Some(1),
            ..attempt(500..600, size)
        };
        assert_eq!(
            others.finish(&with_journal(&folder), &mut broker),
            OUT_OF_ORDER
        );
        assert_eq!(broker.log, numbers(2));
    }
}

#[test]
fn a_refusal_on_a_connection_that_the_client_has_left_holds_back_nothing_once_a_retry_is_stored() {
    let (producer, mut broker) = (Producer::new(), Broker::default());
    assert_eq!(attempt(0..5, 1000).finish(&producer, &mut broker), 0);
    refusal(producer.run(&idempotent(0, 0), ENFORCED, unavailable()).0);
    assert_eq!(attempt(5..8, 1).send(&producer, &mut broker), Some((0, 5)));
}

/// librdkafka would take the success of the second for that of the first too.
#[test]
fn a_batch_is_not_acknowledged_while_the_one_before_it_is_in_doubt() {
    for size in [1, 100] {
        let (producer, mut broker) = (Producer::new(), Broker::default());
        attempt(5..55, size).send(&Producer::new(), &mut broker);
        for batch in [attempt(0..5, 1), attempt(5..55, size)] {
            assert_eq!(
                batch.send(&producer, &mut broker).unwrap().0,
                code::REQUEST_TIMED_OUT
            );
        }
        assert_eq!(
            attempt(0..5, 1).finish(&producer, &mut broker),
            OUT_OF_ORDER
        );
    }
}

#[test]
fn a_first_batch_that_the_broker_finds_too_large_is_not_asked_for_again() {
    let (producer, mut broker) = (Producer::new(), Broker::default());
    let limit = SizeLimit::known(10 * LIMIT, None);
    let too_large = |first| Attempt {
        limit,
        ..attempt(first..first + 50, 100)
    };
    assert_eq!(
        too_large(0).finish(&producer, &mut broker),
        code::MESSAGE_TOO_LARGE
    );
    assert_eq!(attempt(0..5, 1).finish(&producer, &mut broker), 0);
    assert_eq!(
        too_large(5).finish(&producer, &mut broker),
        code::NOT_ENOUGH_REPLICAS
    );
}

#[test]
fn a_batch_that_timed_out_after_it_was_appended_is_not_pushed_out_by_pieces_behind_it() {
    let (producer, mut broker) = (Producer::new(), Broker::default());
    broker.late_error = Some(code::REQUEST_TIMED_OUT);
    let batches = [
        attempt(0..2, 1),
        attempt(2..200, 100),
        attempt(200..400, 100),
    ];
    for error in [code::REQUEST_TIMED_OUT, code::NONE] {
        for batch in &batches {
            assert_eq!(batch.send(&producer, &mut broker).unwrap().0, error);
        }
    }
    assert_eq!(broker.log, numbers(400));
}

#[test]
fn what_was_stored_in_a_topic_says_nothing_of_another_of_its_name() {
    let (mut producer, mut broker) = (Producer::new(), Broker::default());
    assert_eq!(
        attempt(0..200, 100).finish(&producer, &mut Broker::default()),
        0
    );
    producer.topic_id = [2; 16];
    attempt(0..190, 310).cut_off(7).send(&producer, &mut broker);
    assert_eq!(attempt(0..190, 310).finish(&producer, &mut broker), 0);
    assert_eq!(broker.log, numbers(190));
}

#[test]
fn a_piece_that_is_called_a_duplicate_is_followed_by_the_rest() {
    let late_error = Some(code::DUPLICATE_SEQUENCE_NUMBER);
    let mut broker = Broker {
        late_error,
        ..Broker::default()
    };
    assert_eq!(
        attempt(0..100, 100).send(&Producer::new(), &mut broker),
        Some((0, -1))
    );
    assert_eq!(broker.log, numbers(100));
}

#[test]
fn a_batch_that_once_came_early_can_still_be_resumed() {
    let (producer, mut broker) = (Producer::new(), Broker::default());
    assert_eq!(attempt(0..2, 1).finish(&producer, &mut broker), 0);
    assert_eq!(
        attempt(5..155, 100).finish(&producer, &mut broker),
        OUT_OF_ORDER
    );
    assert_eq!(attempt(2..5, 1).finish(&producer, &mut broker), 0);
    attempt(5..155, 100).cut_off(1).send(&producer, &mut broker);
    assert_eq!(attempt(5..155, 310).finish(&producer, &mut broker), 0);
    assert_eq!(broker.log, numbers(155));
}

#[test]
fn a_limit_that_the_broker_will_not_tell_is_found_by_trying() {
    let (producer, mut broker) = (Producer::new(), Broker::default());
    let batch = Attempt {
        limit: SizeLimit::default(),
        ..attempt(0..100, 300)
    };
    assert_eq!(batch.send(&producer, &mut broker), Some((code::NONE, 0)));
    assert_eq!(broker.log, numbers(100));
}

mod splitting;

use topicveil_runtime::{Tally, UnreadCounts};

use super::*;
use crate::inspect::batch_finding;
use crate::wire::api::{self, Head};
use crate::wire::batch::Sequence;
use crate::wire::{WireError, samples};

const RECORDS: u64 = 5;
const ENFORCED: Coverage = Coverage::Enforced { quarantines: false };
const QUARANTINING: Coverage = Coverage::Enforced { quarantines: true };
const NOT_LEADER: i16 = code::NOT_LEADER_OR_FOLLOWER;
const KEEP: Step = Step::Forward {
    replacement: None,
    records: RECORDS,
};

fn now() -> Instant {
    Instant::now()
}

fn plain(records: u64) -> Vec<u8> {
    samples::batch(&vec![b"value".to_vec(); records as usize], None)
}

fn idempotent(epoch: i16, first: i32) -> Vec<u8> {
    let sequence = Sequence {
        producer: 7,
        epoch,
        first,
    };
    samples::batch(&vec![b"value".to_vec(); RECORDS as usize], Some(sequence))
}

fn replace(piece: Vec<u8>) -> Step {
    Step::Forward {
        replacement: Some(piece),
        records: RECORDS,
    }
}

fn unread(why: Uninspected) -> UnreadCounts {
    UnreadCounts::of_batch(why, RECORDS)
}

/// With one finding, and unread records.
fn found(outcome: BatchOutcome) -> Inspection {
    let mut tally = Tally::default();
    tally.add_finding(0, batch_finding(Action::Report, "found".into()));
    Inspection {
        tally,
        unread: unread(Uninspected::Corrupt),
        ..outcome.into()
    }
}

fn blocked() -> BatchOutcome {
    BatchOutcome::Blocked(vec![(1, "has ssn".into()), (3, "has card".into())])
}

fn unavailable() -> BatchOutcome {
    BatchOutcome::Unavailable("no registry".into(), None)
}

#[track_caller]
fn refusal(step: Step) -> Refusal {
    match step {
        Step::Refuse(refusal) => refusal,
        other => panic!("not refused: {other:?}"),
    }
}

#[track_caller]
fn error(step: Step) -> (i16, &'static str) {
    let refusal = refusal(step);
    (refusal.code, refusal.reason)
}

/// One producer's batches for one partition.
struct Producer {
    refused: RefusedBatches,
    producers: Producers,
    acks: i16,
    topic_id: TopicId,
}

impl Producer {
    fn new() -> Self {
        Self::with_acks(-1)
    }

    fn with_acks(acks: i16) -> Self {
        let (refused, producers) = (RefusedBatches::default(), Producers::new(None));
        Self {
            refused,
            producers,
            acks,
            topic_id: [1; 16],
        }
    }

    fn planner<'a>(&'a self, records: &'a [u8], coverage: Coverage) -> Planner<'a> {
        let input = Input {
            topic: TopicRef::Name("orders"),
            name: "orders",
            topic_id: Some(self.topic_id),
            partition: 0,
            goes_ahead: false,
            records,
            acks: self.acks,
            coverage,
        };
        Planner::new(input, &self.refused, &self.producers)
    }

    fn start(&self, records: &[u8], coverage: Coverage) -> Step {
        self.planner(records, coverage).start(now())
    }

    /// Up to the step that follows the inspection. The broker gives no settings.
    fn inspect<'a>(
        &'a self,
        records: &'a [u8],
        coverage: Coverage,
        inspection: impl Into<Inspection>,
    ) -> (Planner<'a>, Step) {
        let mut planner = self.planner(records, coverage);
        let mut step = planner.start(now());
        if matches!(step, Step::LookUpSettings { .. }) {
            step = planner.on_settings(TopicSettings::default());
        }
        assert!(matches!(step, Step::Inspect { .. }), "{step:?}");
        let fallback = |why| match (coverage, why) {
            (Coverage::Reported, _) => Fallback::Pass,
            (_, Uninspected::OutOfReach) => Fallback::Retry,
            _ => Fallback::Block,
        };
        let step = planner.on_inspection(inspection.into(), fallback, now());
        (planner, step)
    }

    fn run(
        &self,
        records: &[u8],
        coverage: Coverage,
        inspection: impl Into<Inspection>,
    ) -> (Step, BatchReport) {
        let (mut planner, step) = self.inspect(records, coverage, inspection);
        (step, planner.take_report().unwrap())
    }
}

/// The report of a batch that has been forwarded.
fn forwarded(records: &[u8], outcome: BatchOutcome) -> BatchReport {
    let (step, report) = Producer::new().run(records, ENFORCED, found(outcome));
    assert!(matches!(step, Step::Forward { .. }), "{step:?}");
    report
}

mod before_inspection {
    use super::*;

    #[test]
    fn an_uncovered_batch_is_forwarded_and_counted_with_no_report() {
        let (producer, batch) = (Producer::new(), plain(RECORDS));
        let mut planner = producer.planner(&batch, Coverage::Uncovered);
        assert_eq!(planner.start(now()), KEEP);
        assert!(planner.take_report().is_none());
    }

    #[test]
    fn an_uncovered_batch_with_a_broken_header_is_left_to_the_broker() {
        let mut negative_count = plain(RECORDS);
        negative_count[57] = 0xff;
        for records in [&b"junk"[..], &[], &negative_count] {
            let expected = Step::Forward {
                replacement: None,
                records: 0,
            };
            assert_eq!(
                Producer::new().start(records, Coverage::Uncovered),
                expected
            );
        }
    }

    #[test]
    fn a_topic_id_with_no_name_is_refused() {
        let step = Producer::new().start(&plain(RECORDS), Coverage::Unknown);
        assert_eq!(error(step), (code::UNKNOWN_TOPIC_ID, "unknown_topic"));
    }

    #[test]
    fn rules_that_only_report_need_no_settings() {
        let step = Producer::new().start(&plain(RECORDS), Coverage::Reported);
        assert!(matches!(step, Step::Inspect { .. }));
    }

    #[test]
    fn enforcing_rules_need_settings_and_only_quarantine_needs_the_cleanup_policy() {
        for (coverage, needs_cleanup_policy) in [(ENFORCED, false), (QUARANTINING, true)] {
            let expected = Step::LookUpSettings {
                needs_cleanup_policy,
            };
            assert_eq!(Producer::new().start(&plain(RECORDS), coverage), expected);
        }
    }

    #[test]
    fn a_topic_counts_as_compacted_unless_the_broker_says_otherwise() {
        let (producer, batch) = (Producer::new(), plain(RECORDS));
        let limit = SizeLimit::known(500, None);
        for (is_compacted, expected) in [(None, true), (Some(true), true), (Some(false), false)] {
            let step = producer
                .planner(&batch, QUARANTINING)
                .on_settings(TopicSettings {
                    limit,
                    is_compacted,
                });
            let expected = Step::Inspect {
                resize: Resize {
                    limit,
                    goes_ahead: false,
                    is_in_doubt: false,
                },
                is_compacted: expected,
            };
            assert_eq!(step, expected);
        }
    }
}

mod after_inspection {
    use super::*;

    #[test]
    fn a_clean_batch_is_forwarded_with_no_report() {
        let (producer, batch) = (Producer::new(), plain(RECORDS));
        let (mut planner, step) = producer.inspect(&batch, ENFORCED, BatchOutcome::Unchanged);
        assert_eq!(step, KEEP);
        assert!(planner.take_report().is_none() && planner.take_log_entry().is_none());
    }

    #[test]
    fn an_unchanged_batch_is_reported_for_findings_alone_or_unread_records_alone() {
        let findings = Inspection {
            unread: UnreadCounts::default(),
            ..found(BatchOutcome::Unchanged)
        };
        let unread = Inspection {
            tally: Tally::default(),
            ..found(BatchOutcome::Unchanged)
        };
        for (inspection, expected) in [(findings, (1, 0)), (unread, (0, RECORDS))] {
            let (step, report) = Producer::new().run(&plain(RECORDS), ENFORCED, inspection);
            assert_eq!(step, KEEP);
            assert_eq!((report.tally.count(), report.unread.total()), expected);
        }
    }

    #[test]
    fn a_rewritten_batch_takes_the_place_of_the_clients() {
        let outcome = BatchOutcome::Rewritten(b"rewritten".into());
        let (step, _) = Producer::new().run(&plain(RECORDS), ENFORCED, outcome);
        assert_eq!(step, replace(b"rewritten".into()));
    }

    #[test]
    fn a_block_names_its_records_reports_its_findings_and_counts_none_as_unread() {
        let (step, report) = Producer::new().run(&plain(RECORDS), ENFORCED, found(blocked()));
        let expected = Refusal {
            code: code::INVALID_RECORD,
            reason: "blocked",
            message: "Topicveil: has ssn".into(),
            records: vec![(1, "has ssn".into()), (3, "has card".into())],
        };
        assert_eq!(refusal(step), expected);
        assert_eq!((report.tally.count(), report.unread.total()), (1, 0));
    }

    #[test]
    fn a_block_says_if_an_unknown_cleanup_policy_ruled_out_quarantine() {
        let (producer, batch) = (Producer::new(), plain(RECORDS));
        for (coverage, is_compacted, says) in [
            (QUARANTINING, None, true),
            (QUARANTINING, Some(true), false),
            (ENFORCED, None, false),
        ] {
            let mut planner = producer.planner(&batch, coverage);
            planner.on_settings(TopicSettings {
                is_compacted,
                ..TopicSettings::default()
            });
            let step = planner.on_inspection(blocked().into(), |_| Fallback::Block, now());
            let refusal = refusal(step);
            for text in [&refusal.message, &refusal.records[1].1] {
                assert_eq!(text.contains("allow this login DescribeConfigs"), says);
            }
            let log_entry = says.then_some(LogEntry::UnknownCleanupPolicy);
            assert_eq!(planner.take_log_entry(), log_entry);
        }
    }

    #[test]
    fn a_batch_over_the_limit_is_refused_with_its_size_and_is_a_finding() {
        let (batch, outcome) = (plain(RECORDS), BatchOutcome::OverLimit(9000));
        let (step, report) = Producer::new().run(&batch, ENFORCED, found(outcome));
        let refusal = refusal(step);
        assert_eq!(refusal.code, code::MESSAGE_TOO_LARGE);
        assert_eq!(refusal.reason, "too_large");
        assert!(refusal.message.ends_with("(it takes 9000 bytes in orders)"));
        assert_eq!((report.tally.count(), report.unread.total()), (2, 0));
    }

    #[test]
    fn an_unreadable_batch_gets_the_error_that_a_broker_would_give() {
        for (cause, code) in [
            (BatchError::Crc, code::CORRUPT_MESSAGE),
            (BatchError::OldFormat, code::UNSUPPORTED_FOR_MESSAGE_FORMAT),
            (BatchError::TooLarge(1 << 20), code::MESSAGE_TOO_LARGE),
            (BatchError::Compression, code::INVALID_RECORD),
            (WireError::Trailing.into(), code::INVALID_RECORD),
        ] {
            let outcome = BatchOutcome::Unreadable(cause);
            let (step, report) = Producer::new().run(&plain(RECORDS), ENFORCED, outcome);
            assert_eq!(error(step), (code, "unreadable"));
            assert_eq!((report.tally.count(), report.unread.total()), (1, 0));
            assert!(format!("{:?}", report.tally).contains("action: Block"));
        }
    }

    #[test]
    fn an_unreadable_batch_passes_rules_that_only_report_and_is_counted() {
        for (cause, why) in [
            (BatchError::Crc, Uninspected::Corrupt),
            (BatchError::TooLarge(1 << 20), Uninspected::TooLarge),
        ] {
            let outcome = BatchOutcome::Unreadable(cause);
            let (step, report) = Producer::new().run(&plain(RECORDS), Coverage::Reported, outcome);
            assert_eq!(step, KEEP);
            assert_eq!((report.tally.count(), report.unread), (1, unread(why)));
            assert!(format!("{:?}", report.tally).contains("action: Report"));
        }
    }

    #[test]
    fn a_batch_that_lacks_too_much_is_refused_for_good_and_an_outage_is_not() {
        for (why, expected) in [
            (Uninspected::TooLarge, code::MESSAGE_TOO_LARGE),
            (Uninspected::OutOfReach, code::NOT_ENOUGH_REPLICAS),
        ] {
            let outcome = BatchOutcome::from(topicveil_runtime::Lack {
                need: topicveil_engine::Need::WriterKey("default".into()),
                cause: topicveil_api::ControlError::Unavailable("down".into()),
                why,
            });
            assert_eq!(outcome.uninspected(), Some(why));
            let (step, _) = Producer::new().run(&plain(RECORDS), ENFORCED, outcome);
            assert_eq!(error(step).0, expected);
        }
    }

    #[test]
    fn a_batch_with_no_readable_header_counts_as_one_unread_record() {
        let outcome = BatchOutcome::Unreadable(WireError::Truncated.into());
        let (step, report) = Producer::new().run(b"junk", Coverage::Reported, outcome);
        assert!(matches!(step, Step::Forward { records: 0, .. }));
        assert_eq!(report.unread.total(), 1);
    }

    #[test]
    fn an_outage_is_logged_and_is_an_error_that_clients_retry() {
        let (producer, batch) = (Producer::new(), plain(RECORDS));
        let (mut planner, step) = producer.inspect(&batch, ENFORCED, unavailable());
        assert_eq!(error(step), (code::NOT_ENOUGH_REPLICAS, "unavailable"));
        let log_entry = LogEntry::Unavailable("no registry".into());
        assert_eq!(planner.take_log_entry(), Some(log_entry));
        let report = planner.take_report().unwrap();
        assert!(report.tally.is_empty() && report.unread.is_empty());
    }

    #[test]
    fn an_outage_is_logged_and_counted_where_rules_only_report() {
        let (producer, batch) = (Producer::new(), plain(RECORDS));
        let (mut planner, step) = producer.inspect(&batch, Coverage::Reported, unavailable());
        assert_eq!(step, KEEP);
        assert!(planner.take_log_entry().is_some());
        let report = planner.take_report().unwrap();
        assert_eq!(report.unread, unread(Uninspected::OutOfReach));
    }
}

mod ordering {
    use super::*;

    const OUT_OF_ORDER: (i16, &str) = (code::OUT_OF_ORDER_SEQUENCE_NUMBER, "out_of_order");

    fn next(producer: &Producer, epoch: i16, first: i32) -> Step {
        producer.start(&idempotent(epoch, first), Coverage::Uncovered)
    }

    fn blocked_at(first: i32) -> Producer {
        let producer = Producer::new();
        refusal(producer.run(&idempotent(0, first), ENFORCED, blocked()).0);
        producer
    }

    #[test]
    fn every_kind_of_refusal_holds_back_the_batches_behind_it() {
        let unreadable = BatchOutcome::Unreadable(BatchError::Crc);
        let over_limit = BatchOutcome::OverLimit(9000);
        for outcome in [blocked(), unreadable, over_limit] {
            let producer = Producer::new();
            refusal(producer.run(&idempotent(0, 10), ENFORCED, outcome).0);
            assert_eq!(error(next(&producer, 0, 15)), OUT_OF_ORDER);
        }
    }

    #[test]
    fn the_batches_behind_one_that_will_be_sent_again_get_its_own_error() {
        let producer = Producer::new();
        refusal(producer.start(&idempotent(0, 10), Coverage::Unknown));
        assert_eq!(error(next(&producer, 0, 15)).0, code::UNKNOWN_TOPIC_ID);
        refusal(producer.run(&idempotent(0, 10), ENFORCED, unavailable()).0);
        assert_eq!(error(next(&producer, 0, 15)).0, code::NOT_ENOUGH_REPLICAS);
    }

    #[test]
    fn a_batch_that_is_held_back_is_neither_inspected_nor_reported() {
        let (producer, batch) = (blocked_at(10), idempotent(0, 15));
        for coverage in [Coverage::Unknown, Coverage::Reported, ENFORCED] {
            let mut planner = producer.planner(&batch, coverage);
            assert_eq!(error(planner.start(now())), OUT_OF_ORDER);
            assert!(planner.take_report().is_none());
        }
    }

    #[test]
    fn only_the_refused_sequence_lets_the_later_ones_through() {
        let producer = blocked_at(10);
        for first in [15, 20, 15] {
            assert_eq!(error(next(&producer, 0, first)), OUT_OF_ORDER);
        }
        for first in [10, 15, 20] {
            assert_eq!(next(&producer, 0, first), KEEP);
        }
    }

    #[test]
    fn a_retry_that_is_refused_again_holds_them_back_again() {
        let producer = blocked_at(10);
        refusal(producer.run(&idempotent(0, 10), ENFORCED, blocked()).0);
        assert_eq!(error(next(&producer, 0, 15)), OUT_OF_ORDER);
    }

    #[test]
    fn a_retry_of_an_earlier_batch_passes_and_frees_no_later_one() {
        let producer = blocked_at(10);
        assert_eq!(next(&producer, 0, 5), KEEP);
        assert_eq!(error(next(&producer, 0, 15)), OUT_OF_ORDER);
    }

    #[test]
    fn a_new_epoch_as_after_an_aborted_transaction_goes_on_from_sequence_0() {
        let producer = blocked_at(10);
        assert_eq!(error(next(&producer, 1, 5)), OUT_OF_ORDER);
        assert_eq!(next(&producer, 1, 0), KEEP);
        assert_eq!(next(&producer, 1, 5), KEEP);
    }

    #[test]
    fn a_refusal_in_an_older_epoch_changes_nothing_for_the_newer() {
        let producer = Producer::new();
        refusal(producer.run(&idempotent(1, 10), ENFORCED, blocked()).0);
        refusal(producer.run(&idempotent(0, 50), ENFORCED, blocked()).0);
        assert_eq!(error(next(&producer, 1, 15)), OUT_OF_ORDER);
        assert_eq!(next(&producer, 1, 10), KEEP);
    }

    #[test]
    fn a_batch_that_passes_unread_or_has_no_sequence_holds_back_nothing() {
        let producer = Producer::new();
        producer.run(&idempotent(0, 10), Coverage::Reported, unavailable());
        refusal(producer.run(&plain(RECORDS), ENFORCED, blocked()).0);
        assert_eq!(next(&producer, 0, 15), KEEP);
        assert_eq!(producer.start(&plain(RECORDS), Coverage::Uncovered), KEEP);
    }
}

mod acks_0 {
    use super::*;

    #[test]
    fn a_refused_batch_is_discarded_and_still_reported() {
        let producer = Producer::with_acks(0);
        let (step, report) = producer.run(&plain(RECORDS), ENFORCED, found(blocked()));
        assert!(matches!(step, Step::Discard(refusal) if refusal.reason == "blocked"));
        assert_eq!((report.tally.count(), report.unread.total()), (1, 0));
    }

    #[test]
    fn the_batches_behind_a_discarded_one_are_discarded() {
        let producer = Producer::with_acks(0);
        producer.run(&idempotent(0, 0), ENFORCED, blocked());
        let step = producer.start(&idempotent(0, 5), ENFORCED);
        assert!(matches!(step, Step::Discard(refusal) if refusal.reason == "out_of_order"));
    }
}

mod response {
    use super::*;

    fn rewritten_to(size: usize) -> BatchReport {
        let outcome = BatchOutcome::Rewritten(vec![0; size]);
        forwarded(&plain(RECORDS), outcome)
    }

    #[test]
    fn findings_get_the_brokers_offset_if_it_gives_one() {
        for (given, expected) in [(0, Some(0)), (40, Some(40)), (-1, None)] {
            let mut report = rewritten_to(9000);
            report.on_response(code::NONE, given);
            assert_eq!(report.base_offset, expected);
            assert_eq!(report.unread.total(), RECORDS);
        }
    }

    #[test]
    fn after_an_error_unread_records_count_only_if_they_may_be_stored() {
        for (code, counted) in [
            (NOT_LEADER, 0),
            (code::NOT_ENOUGH_REPLICAS, 0),
            (code::REQUEST_TIMED_OUT, RECORDS),
            (code::NOT_ENOUGH_REPLICAS_AFTER_APPEND, RECORDS),
        ] {
            let mut report = rewritten_to(9000);
            report.on_response(code, 40);
            assert_eq!((report.tally.count(), report.unread.total()), (1, counted));
            assert_eq!(report.base_offset, None);
        }
    }

    #[test]
    fn too_large_lowers_the_limit_and_asks_for_the_batch_again_only_if_it_grew() {
        let (producer, batch) = (Producer::new(), plain(RECORDS));
        for (outcome, told, bytes) in [
            (
                BatchOutcome::Rewritten(vec![0; 9000]),
                code::NOT_ENOUGH_REPLICAS,
                4500,
            ),
            (
                BatchOutcome::Rewritten(batch.clone()),
                code::MESSAGE_TOO_LARGE,
                20_000,
            ),
            (BatchOutcome::Unchanged, code::MESSAGE_TOO_LARGE, 20_000),
        ] {
            let inspection = Inspection {
                plain_size: 9000,
                ..found(outcome)
            };
            let forwarded = producer.inspect(&batch, ENFORCED, inspection).0.forwarded();
            let mut limit = SizeLimit::known(20_000, None);
            let error =
                forwarded.on_response(code::MESSAGE_TOO_LARGE, &producer.producers, |adjust| {
                    adjust(&mut limit)
                });
            assert_eq!((error, limit.bytes), (told, bytes));
        }
    }

    fn identity(
        batch: &[u8],
        stored_at: Option<i64>,
    ) -> Option<crate::cluster::StoredBatch<'static>> {
        let mut report = forwarded(batch, BatchOutcome::Unchanged);
        if let Some(offset) = stored_at {
            report.on_response(code::NONE, offset);
        }
        report.identity("orders", 0)
    }

    #[test]
    fn a_retry_of_an_idempotent_batch_is_known_even_with_no_response() {
        let first = identity(&idempotent(0, 10), None);
        assert!(first.is_some());
        assert_eq!(identity(&idempotent(0, 10), Some(40)), first);
        assert_ne!(identity(&idempotent(0, 15), Some(40)), first);
    }

    #[test]
    fn any_other_batch_counts_each_time_that_it_may_be_stored() {
        let batch = plain(RECORDS);
        assert_eq!(identity(&batch, None), None);
        assert_ne!(identity(&batch, Some(40)), identity(&batch, Some(45)));
    }
}

mod request {
    use super::*;

    const HEAD: Head = Head {
        key: api::PRODUCE,
        version: 9,
        correlation: 1,
    };

    fn encode(acks: i16, partitions: &[(i32, &str)]) -> Vec<u8> {
        let mut writer = HEAD.begin_request();
        writer.string("transaction").i16(acks).i32(30_000);
        writer.count(1).string("orders").count(partitions.len());
        for (index, records) in partitions {
            writer.i32(*index).bytes(records.as_bytes()).no_tags();
        }
        writer.no_tags().no_tags().finish()
    }

    #[test]
    fn a_refusal_leaves_the_other_partitions_and_the_transaction_in_the_request() {
        for acks in [-1, 0, 1] {
            let bytes = encode(acks, &[(0, "a"), (1, "b"), (2, "c")]);
            let edits = vec![Edit::Keep, Edit::Remove, Edit::Replace(b"new".into())];
            let mut patch = match plan_request(&Request::parse(HEAD, &bytes).unwrap(), edits) {
                RequestStep::Send(patch) if acks != 0 => patch,
                RequestStep::SendWithoutAck(patch) if acks == 0 => patch,
                _ => panic!("not sent as acks={acks} requires"),
            };
            let expected = encode(acks, &[(0, "a"), (2, "new")]);
            assert_eq!(patch.apply(&bytes).concat(), expected);
        }
    }

    #[test]
    fn a_request_with_nothing_left_is_answered_by_the_proxy_unless_acks_is_0() {
        let plan = |acks| {
            let bytes = encode(acks, &[(0, "a")]);
            plan_request(&Request::parse(HEAD, &bytes).unwrap(), vec![Edit::Remove])
        };
        assert!(matches!(plan(-1), RequestStep::Answer));
        assert!(matches!(plan(0), RequestStep::Discard));
    }
}

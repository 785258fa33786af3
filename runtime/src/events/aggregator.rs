use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use topicveil_api::{Origin, Violation, ViolationDetail};
use topicveil_engine::Finding;
use topicveil_telemetry as telemetry;

use super::tally::{Run, SINGLES_PER_SECOND, Tally};

/// Clients choose their IDs, and names in a record can reach a field's path.
const MAX_TEXT_BYTES: usize = 1024;

type Labels = [(&'static str, &'static str); 3];
static VIOLATIONS: LazyLock<Family<Labels, Counter>> = LazyLock::new(|| {
    telemetry::register(
        "violations",
        "Values that a rule matched",
        Family::default(),
    )
});

/// Turns tallies into events. Past ten a second for one rule and topic it folds them into one event
/// with a count, so a flood is counted but not amplified.
#[derive(Debug, Default)]
pub struct EventAggregator {
    ready: Vec<(String, Violation)>,
    /// The second to which `singles` and `folds` belong.
    second: i64,
    singles: HashMap<(String, String), usize>,
    folds: HashMap<Fold, (Run, Timestamp)>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Fold {
    origin: Origin,
    finding: Arc<Finding>,
    has_offsets: bool,
}

impl EventAggregator {
    /// `base_offset` is that of the tallied batch, if it is known.
    pub fn add(
        &mut self,
        origin: &Origin,
        base_offset: Option<i64>,
        tally: &Tally,
        now: Timestamp,
    ) {
        self.advance(now);
        let absolute = |delta: i64| base_offset.unwrap_or(0).saturating_add(delta);
        for entry in &tally.entries {
            let finding = &entry.finding;
            let dry_run = if finding.dry_run { "true" } else { "false" };
            let labels = [
                ("action", finding.action.name()),
                ("direction", origin.direction.name()),
                ("dry_run", dry_run),
            ];
            VIOLATIONS.get_or_create(&labels).inc_by(entry.count());

            let fold = Fold {
                origin: origin.clone(),
                finding: finding.clone(),
                has_offsets: base_offset.is_some(),
            };
            let used = self
                .singles
                .entry((finding.rule.clone(), origin.topic.clone()))
                .or_default();
            let (apart, folded) = entry
                .singles
                .split_at(entry.singles.len().min(SINGLES_PER_SECOND - *used));
            *used += apart.len();
            for single in apart {
                let run = Run::at(absolute(single.offset_delta));
                self.ready
                    .push(fold.event(run, now, single.trace_id.clone()));
            }
            let runs = folded
                .iter()
                .map(|single| Run::at(single.offset_delta))
                .chain(entry.rest);
            if let Some(deltas) = runs.reduce(Run::join) {
                let run = Run {
                    first: absolute(deltas.first),
                    last: absolute(deltas.last),
                    ..deltas
                };
                self.folds
                    .entry(fold)
                    .and_modify(|(earlier, _)| *earlier = earlier.join(run))
                    .or_insert((run, now));
            }
        }
    }

    /// Events that are due, each with its connection.
    pub fn drain(&mut self, now: Timestamp) -> Vec<(String, Violation)> {
        self.advance(now);
        std::mem::take(&mut self.ready)
    }

    /// Every event, due or not: before an offset commit, or an exit.
    pub fn drain_all(&mut self) -> Vec<(String, Violation)> {
        self.close_folds();
        std::mem::take(&mut self.ready)
    }

    /// How many events it holds.
    pub fn waiting(&self) -> usize {
        self.ready.len() + self.folds.len()
    }

    fn advance(&mut self, now: Timestamp) {
        if now.as_second() != self.second {
            self.second = now.as_second();
            self.singles.clear();
            self.close_folds();
        }
    }

    fn close_folds(&mut self) {
        self.ready.extend(
            self.folds
                .drain()
                .map(|(fold, (run, found))| fold.event(run, found, None)),
        );
    }
}

impl Fold {
    fn event(
        &self,
        run: Run,
        timestamp: Timestamp,
        trace_id: Option<String>,
    ) -> (String, Violation) {
        let Self {
            origin,
            finding,
            has_offsets,
        } = self;
        let bounded = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        let violation = Violation {
            topic: bounded(&origin.topic),
            partition: origin.partition,
            offset: has_offsets.then_some(run.first),
            last_offset: (*has_offsets && run.count > 1).then_some(run.last),
            timestamp,
            client_id: origin.client_id.as_deref().map(bounded),
            group_id: origin.group_id.as_deref().map(bounded),
            violation: ViolationDetail {
                record: finding.record.as_deref().map(bounded),
                field: bounded(&finding.field),
                message: bounded(&finding.message),
                part: finding.part,
            },
            rule: finding.rule.clone(),
            action: finding.action,
            dry_run: finding.dry_run,
            direction: origin.direction,
            workload: None,
            count: run.count,
            trace_id,
        };
        (origin.connection.clone(), violation)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use topicveil_engine::{Header, Record};
    use topicveil_rules::{Action, Part};

    use super::*;

    fn tally(records: i64, record: &Record) -> Tally {
        let mut tally = Tally::default();
        for delta in 0..records {
            let finding = Finding {
                rule: "shop/customer[0]".into(),
                part: Part::Value,
                record: Some("Customer".into()),
                field: "ssn".into(),
                message: "Value is present".into(),
                action: Action::Mask,
                dry_run: false,
            };
            tally.add(delta, record, &[Arc::new(finding)]);
        }
        tally
    }

    fn origin() -> Origin {
        Origin {
            topic: "people".into(),
            partition: 2,
            client_id: Some("app".into()),
            ..Default::default()
        }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn an_event_has_the_published_fields() {
        let traceparent = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let headers = [Header {
            name: b"traceparent",
            value: Some(traceparent),
        }];
        let mut aggregator = EventAggregator::default();
        aggregator.add(
            &origin(),
            Some(40),
            &tally(
                1,
                &Record {
                    headers: &headers,
                    ..Default::default()
                },
            ),
            at(60),
        );
        let expected = json!({
            "topic": "people", "partition": 2, "offset": 40, "timestamp": "1970-01-01T00:01:00Z",
            "clientId": "app", "groupId": null,
            "violation": {"record": "Customer", "field": "ssn", "message": "Value is present", "in": "value"},
            "rule": "shop/customer[0]", "action": "mask", "direction": "produce", "count": 1,
            "traceId": "0af7651916cd43dd8448eb211c80319c",
        });
        assert_eq!(
            serde_json::to_value(&aggregator.drain(at(60))[0].1).unwrap(),
            expected
        );
    }

    #[test]
    fn a_flood_is_counted_but_not_amplified() {
        let mut aggregator = EventAggregator::default();
        for batch in 0..100 {
            aggregator.add(
                &origin(),
                Some(batch * 50),
                &tally(50, &Record::default()),
                at(1),
            );
        }
        let offsets: Vec<_> = aggregator
            .drain(at(1))
            .iter()
            .map(|(_, event)| event.offset.unwrap())
            .collect();
        assert_eq!(offsets, (0..10).collect::<Vec<_>>());
        let [(_, folded)] = &aggregator.drain(at(2))[..] else {
            panic!("expected one folded event")
        };
        assert_eq!(
            (folded.offset, folded.last_offset, folded.count),
            (Some(10), Some(4999), 4990)
        );
    }

    #[test]
    fn records_without_offsets_do_not_widen_a_range() {
        let mut aggregator = EventAggregator::default();
        aggregator.add(&origin(), Some(100), &tally(12, &Record::default()), at(1));
        aggregator.add(&origin(), None, &tally(3, &Record::default()), at(1));
        let mut folded: Vec<_> = aggregator.drain_all()[10..]
            .iter()
            .map(|(_, it)| (it.offset, it.count))
            .collect();
        folded.sort();
        assert_eq!(folded, [(None, 3), (Some(110), 2)]);
    }
}

//! How far an idempotent producer has got in a partition.
//!
//! A broker recognises a retry only by the exact range of one of the producer's last five batches.
//! Pieces use those up, and a retry may be cut elsewhere, so the proxy keeps a record of its own. It
//! lets records be skipped only after a broker has refused a batch as out of order.

use serde::{Deserialize, Serialize};

use crate::wire::TopicId;
use crate::wire::batch::{Sequence, distance};

/// The most batches that an idempotent producer has unanswered in one partition.
const MAX_IN_FLIGHT: usize = 5;
/// No producer has so many records unanswered. Forgetting older numbers makes their wrap harmless.
const MAX_DISTANCE: i32 = 1 << 28;

/// A producer's ID, a hash of the topic's name, and the partition.
pub type Key = (i64, u64, i32);

/// Sequence numbers up to, and not including, `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: i32,
    pub until: i32,
}

impl Span {
    pub fn contains(self, number: i32) -> bool {
        distance(self.from, number) >= 0 && distance(number, self.until) > 0
    }

    fn overlaps(self, other: Self) -> bool {
        self.contains(other.from) || other.contains(self.from)
    }

    fn touches(self, other: Self) -> bool {
        self.overlaps(other) || self.until == other.from || other.until == self.from
    }

    fn join(self, other: Self) -> Self {
        let is_before = |one, other| distance(one, other) > 0;
        let from = [self.from, other.from][usize::from(is_before(other.from, self.from))];
        let until = [self.until, other.until][usize::from(is_before(self.until, other.until))];
        let kept = distance(from, until).min(MAX_DISTANCE);
        Self {
            from: until.wrapping_sub(kept) & i32::MAX,
            until,
        }
    }
}

/// One batch of an idempotent producer.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub key: Key,
    /// A hash of the topic's ID, if it is known.
    topic_id: Option<u64>,
    pub sequence: Sequence,
    pub count: usize,
}

impl Sent {
    pub fn new(
        topic: &str,
        topic_id: Option<TopicId>,
        partition: i32,
        sequence: Sequence,
        count: usize,
    ) -> Self {
        let topic = crc_fast::crc64_nvme(topic.as_bytes());
        Self {
            key: (sequence.producer, topic, partition),
            topic_id: topic_id.map(|it| crc_fast::crc64_nvme(&it)),
            sequence,
            count,
        }
    }

    pub fn span(self) -> Span {
        self.first_records(self.count)
    }

    pub fn first_records(self, count: usize) -> Span {
        Span {
            from: self.sequence.first,
            until: self.sequence.after(count),
        }
    }

    /// How many of its records come before this number.
    pub fn records_before(self, number: i32) -> usize {
        (distance(self.sequence.first, number).max(0) as usize).min(self.count)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    epoch: i16,
    topic_id: Option<u64>,
    /// A broker has acknowledged every one of these, latest first. Between them are batches that timed
    /// out, of which five in flight leave at most two.
    stored: [Option<Span>; 3],
    /// These may be stored in part, so their retries must find out how far.
    in_doubt: Option<Span>,
    /// Batches that were sent whole, and were long enough that other rules might have split them.
    whole: Option<Span>,
    /// What has been sent of the latest batch that was split.
    pub split: Option<Span>,
    /// A checksum of that batch's first record. It comes of plaintext, so it stays off the disk.
    #[serde(skip)]
    pub digest: Option<u32>,
    /// The start of a batch that failed for good with a part of it stored. Some clients give its
    /// numbers to other records, which must not be taken for those that are stored.
    pub abandoned: Option<i32>,
    /// The start of a batch that was found to be truly out of order.
    pub gap: Option<i32>,
    /// The batches that were sent last, newest first, each as it first came.
    recent: [Option<Span>; MAX_IN_FLIGHT],
    /// An earlier process may have split batches of which it left no journal.
    #[serde(skip)]
    pub(super) lacks_history: bool,
}

impl Progress {
    /// What of it holds for this batch. A topic that is made again knows nothing of its producers, and
    /// franz-go then numbers its records from 0 in the same epoch.
    pub(super) fn of(self, batch: Sent) -> Self {
        let ids = self.topic_id.zip(batch.topic_id);
        let holds = self.epoch == batch.sequence.epoch && ids.is_none_or(|(old, new)| old == new);
        let kept = if holds { self } else { Self::default() };
        Self {
            epoch: batch.sequence.epoch,
            topic_id: batch.topic_id.or(kept.topic_id),
            ..kept
        }
    }

    pub(super) fn epoch(&self) -> i16 {
        self.epoch
    }

    fn stored(&self) -> impl Iterator<Item = Span> + use<> {
        self.stored.into_iter().flatten()
    }

    pub fn is_in_doubt(&self, batch: Sent) -> bool {
        let first = batch.sequence.first;
        self.in_doubt
            .is_some_and(|it| distance(first, it.until) > 0)
    }

    pub fn has_doubt_before(&self, batch: Sent) -> bool {
        let first = batch.sequence.first;
        self.in_doubt.is_some_and(|it| distance(it.from, first) > 0)
    }

    /// How many of its records, from the first, a broker has acknowledged.
    pub fn stored_records(&self, batch: Sent) -> usize {
        let stored = self.stored().find(|it| it.contains(batch.sequence.first));
        stored.map_or(0, |it| batch.records_before(it.until))
    }

    pub fn may_hold_part_of(&self, batch: Sent) -> bool {
        let mut spans = self.stored().chain(self.split);
        spans.any(|it| it.overlaps(batch.span()))
    }

    pub fn is_abandoned(&self, batch: Sent) -> bool {
        self.abandoned
            .is_some_and(|it| distance(it, batch.sequence.first) >= 0)
    }

    /// Whether another batch was sent from the same number. KafkaJS gives the numbers of a batch that it
    /// has given up on to the next records, which must not be taken for a retry.
    pub fn is_other_than_sent(&self, batch: Sent) -> bool {
        let (span, mut recent) = (batch.span(), self.recent.iter().flatten());
        recent.any(|it| it.from == span.from && it.until != span.until)
    }

    /// Whether pieces, of this batch or of later ones, could make a broker call it out of order.
    pub fn may_be_misjudged(&self, batch: Sent) -> bool {
        let first = batch.sequence.first;
        let may_be_split = match self.split {
            Some(split) if distance(first, split.until) > 0 => true,
            _ => self.lacks_history && self.stored_records(batch) == 0,
        };
        may_be_split && self.gap != Some(first)
    }

    /// Whether the broker has acknowledged any batch. Until then it takes whichever comes first.
    pub fn has_stored(&self) -> bool {
        self.stored[0].is_some()
    }

    /// Whether the broker has acknowledged everything from this number up to the batch.
    pub fn is_stored_up_to(&self, batch: Sent, from: i32) -> bool {
        let reaches = |it: Span| distance(batch.sequence.first, it.until) >= 0;
        self.stored().any(|it| it.contains(from) && reaches(it))
    }

    pub fn was_sent(&self, batch: Sent) -> bool {
        let mut recent = self.recent.iter().flatten();
        recent.any(|it| it.from == batch.sequence.first)
    }

    pub fn add_sent(&mut self, batch: Sent) {
        if !self.was_sent(batch) {
            self.recent.rotate_right(1);
            self.recent[0] = Some(batch.span());
        }
    }

    /// Its numbers are free for other bounds, as when Java splits a batch that was too large.
    pub fn forget_sent(&mut self, batch: Sent) {
        for span in &mut self.recent {
            span.take_if(|it| it.from == batch.sequence.first);
        }
    }

    /// Whether it was sent whole, right after a batch that the broker acknowledged or as the first.
    /// Nothing that is still on its way can then make it the next in order.
    pub fn was_sent_whole_in_order(&self, batch: Sent) -> bool {
        let first = batch.sequence.first;
        self.whole.is_some_and(|it| it.contains(first))
            && (first == 0 || self.stored().any(|it| it.until == first))
    }

    /// Whether a retry of this batch, or of one behind it, may need this record after a restart.
    pub(super) fn is_worth_saving(&self, batch: Sent) -> bool {
        let mut spans = self.whole.iter().chain(&self.split);
        self.abandoned.is_some() || spans.any(|it| distance(batch.sequence.first, it.until) > 0)
    }

    pub fn add_whole(&mut self, batch: Sent) {
        let span = batch.span();
        self.whole = Some(self.whole.map_or(span, |it| it.join(span)));
    }

    pub fn add_doubt(&mut self, batch: Sent) {
        let span = batch.span();
        self.in_doubt = Some(self.in_doubt.map_or(span, |it| it.join(span)));
    }

    /// A piece that ends before this record is about to be sent.
    pub fn add_piece(&mut self, batch: Sent, end: usize, digest: u32) {
        self.add_doubt(batch);
        let span = batch.first_records(end);
        match self.split {
            // The retry of an earlier batch leaves what is known of the latest.
            Some(split) if distance(span.from, split.from) > 0 => {}
            Some(split) if split.from == span.from => self.split = Some(split.join(span)),
            _ => (self.split, self.digest) = (Some(span), Some(digest)),
        }
    }

    /// Undoes [`Self::add_piece`], given the progress from before it.
    pub fn withdraw_piece(&mut self, earlier: &Self) {
        (self.split, self.digest) = (earlier.split, earlier.digest);
    }

    /// No more can be found out about the batch, so a broker's verdict on it stands.
    pub fn add_gap(&mut self, batch: Sent) {
        self.gap = Some(batch.sequence.first);
        self.settle(batch);
    }

    /// The client is to hear that the batch is stored or has failed for good, and is past all before it.
    pub fn settle(&mut self, batch: Sent) {
        let until = batch.span().until;
        self.in_doubt.take_if(|it| distance(until, it.until) <= 0);
        if let Some(doubt) = self.in_doubt.as_mut().filter(|it| it.contains(until)) {
            doubt.from = until;
        }
    }

    /// For a batch that is stored. False if the client must not hear so yet: librdkafka would take it to
    /// mean that an earlier batch, which it was told to send again, is stored too. `is_retry` is
    /// whether this batch came when it was in doubt itself.
    pub fn acknowledge(&mut self, batch: Sent, is_retry: bool) -> bool {
        self.add_stored(batch.span());
        if self.has_doubt_before(batch) && !is_retry {
            self.add_doubt(batch);
            return false;
        }
        self.settle(batch);
        true
    }

    pub fn add_stored(&mut self, span: Span) {
        let (touching, mut all): (Vec<_>, Vec<_>) = self.stored().partition(|it| it.touches(span));
        all.push(touching.into_iter().fold(span, Span::join));
        all.retain(|it| distance(it.until, span.from) <= MAX_DISTANCE);
        all.sort_by_key(|it| distance(it.from, span.from));
        self.stored = std::array::from_fn(|at| all.get(at).copied());
        self.gap.take_if(|gap| distance(*gap, span.until) >= 0);
        for old in [&mut self.in_doubt, &mut self.whole, &mut self.split] {
            old.take_if(|it| distance(it.until, span.from) > MAX_DISTANCE);
        }
    }
}

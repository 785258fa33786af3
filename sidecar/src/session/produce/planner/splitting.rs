//! The planner's steps for a batch that leaves in pieces.

use std::time::Instant;

use super::delivery::Clues;
use super::{Delivery, Planner, Refusal, Step};
use crate::cluster::Progress;
use crate::inspect::Pieces;
use crate::metrics::METRICS;
use crate::wire::batch::BatchError;
use crate::wire::code;

impl Planner<'_> {
    pub(super) fn begin_delivery(&mut self, pieces: Box<Pieces>, now: Instant) -> Step {
        let progress = self.progress();
        if let Some(sent) = self.sent {
            let is_latest_split = progress
                .split
                .is_some_and(|it| it.from == sent.sequence.first);
            let digest = progress.digest.filter(|_| is_latest_split);
            if digest.is_some_and(|it| it != pieces.digest) {
                self.change_progress(|it, _| it.abandoned = Some(sent.sequence.first));
                return self.refuse_as_is(Refusal::numbers_reused(), now);
            }
            self.may_resume = digest.is_some() || !progress.is_other_than_sent(sent);
            if !self.may_resume && progress.may_hold_part_of(sent) {
                return self.refuse_as_is(Refusal::numbers_reused(), now);
            }
            self.change_progress(Progress::add_sent);
        }
        self.delivery = Some(Delivery::new(pieces, self.limit));
        self.next_piece(now)
    }

    /// Under acks=0, a piece that has been sent counts as stored.
    pub fn on_piece_sent(&mut self, now: Instant) -> Step {
        self.on_piece_response(code::NONE, -1, now)
    }

    pub fn on_piece_response(&mut self, error: i16, base_offset: i64, now: Instant) -> Step {
        let delivery = self.delivery_mut();
        match error {
            // Clients take the second for success, though only this piece is stored.
            code::NONE | code::DUPLICATE_SEQUENCE_NUMBER => {
                delivery.on_stored(if error == code::NONE { base_offset } else { -1 });
                let (stored, is_complete) = (delivery.stored, delivery.is_complete());
                self.before_piece = None;
                self.change_progress(|it, sent| it.add_stored(sent.first_records(stored)));
                if !is_complete && self.must_wait_for_earlier() {
                    return self.hold_back(now);
                }
                self.next_piece(now)
            }
            code::OUT_OF_ORDER_SEQUENCE_NUMBER => self.on_out_of_order(now),
            _ if !code::is_too_large(error) => self.on_failure(error, now),
            _ if delivery.is_guessing() && delivery.is_whole_in_flight() => {
                self.on_out_of_order(now)
            }
            _ => {
                let (size, can_shrink) = (delivery.size_in_flight(), delivery.shrink());
                self.withdraw_piece();
                if can_shrink {
                    return self.next_piece(now);
                }
                self.refuse_over_limit(size, now)
            }
        }
    }

    fn delivery_mut(&mut self) -> &mut Delivery {
        match &mut self.delivery {
            Some(delivery) => delivery,
            None => unreachable!("pieces are sent only once a delivery has begun"),
        }
    }

    fn next_piece(&mut self, now: Instant) -> Step {
        let delivery = self.delivery_mut();
        if !delivery.is_complete() {
            let piece = delivery.next_piece();
            return self.send(piece, now);
        }
        let (base_offset, records) = (delivery.base_offset, delivery.stored as u64);
        if !delivery.is_whole_in_flight() {
            METRICS.resized("split");
        }
        if let Some(report) = &mut self.report {
            report.base_offset = base_offset;
        }
        let mut may_hear = true;
        self.change_progress(|it, sent| may_hear = it.acknowledge(sent, self.is_in_doubt));
        if !may_hear {
            return self.hold_back(now);
        }
        Step::Delivered {
            base_offset,
            records,
        }
    }

    fn send(&mut self, piece: Result<Vec<u8>, BatchError>, now: Instant) -> Step {
        let piece = match piece {
            Ok(piece) => piece,
            Err(error) => return self.refuse(Refusal::unreadable(self.input.name, error), now),
        };
        let delivery = self.delivery_mut();
        let (end, digest) = (delivery.in_flight.end, delivery.digest());
        match (delivery.is_guessing(), delivery.is_whole_in_flight()) {
            (true, _) => {}
            (false, true) => self.change_progress(Progress::add_whole),
            (false, false) => {
                self.before_piece = Some(self.progress());
                self.change_progress(|it, sent| it.add_piece(sent, end, digest));
            }
        }
        match self.input.acks {
            0 => Step::SendPieceWithoutAck(piece),
            _ => Step::SendPiece(piece),
        }
    }

    /// The broker has said that it did not store the piece in flight.
    fn withdraw_piece(&mut self) {
        if let Some(earlier) = self.before_piece.take() {
            self.change_progress(|it, _| it.withdraw_piece(&earlier));
        }
    }

    /// Either an earlier attempt got further, or an earlier batch is missing.
    fn on_out_of_order(&mut self, now: Instant) -> Step {
        self.withdraw_piece();
        let (progress, must_wait) = (self.progress(), self.must_wait_for_earlier());
        let Some(sent) = self.sent.filter(|_| self.may_resume) else {
            self.change_progress(Progress::settle);
            return self.relay(code::OUT_OF_ORDER_SEQUENCE_NUMBER, now);
        };
        let delivery = self.delivery_mut();
        if progress.stored_records(sent) > delivery.stored {
            delivery.skip_to(progress.stored_records(sent));
            return self.next_piece(now);
        }
        if must_wait {
            return self.hold_back(now);
        }
        let clues = Clues {
            may_be_split: progress.may_be_misjudged(sent),
            cut: progress.split.map(|it| sent.records_before(it.until)),
            was_sent_whole_in_order: progress.was_sent_whole_in_order(sent),
        };
        if progress.gap != Some(sent.sequence.first)
            && let Some(guess) = delivery.next_guess(clues)
        {
            return self.send(guess, now);
        }
        self.change_progress(Progress::add_gap);
        self.relay(code::OUT_OF_ORDER_SEQUENCE_NUMBER, now)
    }

    /// Whether the client has yet to send again a batch from before this one.
    fn must_wait_for_earlier(&self) -> bool {
        let has_doubt = |sent| self.progress().has_doubt_before(sent);
        !self.is_in_doubt && self.sent.is_some_and(has_doubt)
    }

    fn hold_back(&mut self, now: Instant) -> Step {
        self.change_progress(Progress::add_doubt);
        self.refuse_as_is(Refusal::held_back(code::REQUEST_TIMED_OUT), now)
    }

    fn on_failure(&mut self, error: i16, now: Instant) -> Step {
        if !code::may_be_appended(error) && !code::is_retriable(error) {
            self.withdraw_piece();
        }
        // The client must hear that the leader has moved. It was told "may be stored" of any earlier
        // attempt that stored something, or was told nothing.
        let is_first = self.delivery_mut().stored == 0;
        if is_first && (code::is_retriable(error) || !self.may_be_stored()) {
            return self.relay(error, now);
        }
        self.refuse(Refusal::piece_failed(error), now)
    }

    fn relay(&mut self, error: i16, now: Instant) -> Step {
        self.note_refusal(error, now);
        Step::Relay(error)
    }
}

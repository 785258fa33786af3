//! Decides about the broker's response to a batch that went in the client's own request.

use crate::cluster::{Producers, Sent, SizeLimit};
use crate::wire::code;

#[derive(Clone, Copy)]
pub struct Forwarded {
    pub sent: Option<Sent>,
    pub(super) is_in_doubt: bool,
    /// By an earlier attempt.
    pub(super) was_sent: bool,
    /// The plain size of a batch that the rules made longer.
    pub(super) grown_size: Option<usize>,
}

impl Forwarded {
    /// Whether the response can be relayed unread.
    pub fn is_plain(self) -> bool {
        self.sent.is_none() && self.grown_size.is_none()
    }

    /// The error for the client. The batch's records are gone by now, so where they could be sent
    /// another way, the client is asked to send them again.
    pub fn on_response(
        self,
        error: i16,
        producers: &Producers,
        adjust_limit: impl FnOnce(&dyn Fn(&mut SizeLimit)),
    ) -> i16 {
        let is_ours = code::is_too_large(error) && self.grown_size.is_some();
        if let Some(size) = self.grown_size.filter(|_| is_ours) {
            adjust_limit(&|limit| limit.on_refused(size));
        }
        let Some(sent) = self.sent else {
            return if is_ours {
                code::NOT_ENOUGH_REPLICAS
            } else {
                error
            };
        };
        let mut told = error;
        producers.change(sent, |progress| match error {
            code::NONE => {
                let may_hear = progress.acknowledge(sent, self.is_in_doubt);
                told = if may_hear {
                    error
                } else {
                    code::REQUEST_TIMED_OUT
                };
            }
            code::OUT_OF_ORDER_SEQUENCE_NUMBER => {
                let is_misjudged =
                    progress.may_be_misjudged(sent) && !progress.is_other_than_sent(sent);
                if is_misjudged || (progress.has_doubt_before(sent) && !self.is_in_doubt) {
                    progress.add_doubt(sent);
                    told = code::REQUEST_TIMED_OUT;
                }
            }
            // A broker that knows nothing of the producer may already have taken the batch behind it.
            _ if is_ours && progress.has_stored() => {
                progress.add_doubt(sent);
                told = code::NOT_ENOUGH_REPLICAS;
            }
            // Pieces of the batches behind it must not make the broker forget it before its retry.
            _ if code::may_be_appended(error) || (self.was_sent && code::is_retriable(error)) => {
                progress.add_doubt(sent)
            }
            _ if code::is_too_large(error) => progress.forget_sent(sent),
            _ => {}
        });
        told
    }
}

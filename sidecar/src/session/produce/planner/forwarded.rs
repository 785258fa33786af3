//! Decides about the broker's response to a batch that went in the client's own request.

use crate::cluster::{Producers, Sent, SizeLimit};
use crate::wire::code;

#[derive(Clone, Copy)]
pub struct Forwarded {
    pub sent: Option<Sent>,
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
        match (error, self.sent, self.grown_size) {
            (code::NONE, Some(sent), _) => producers.change(sent, |progress| {
                progress.add_stored(sent.span());
                progress.settle(sent);
            }),
            (code::OUT_OF_ORDER_SEQUENCE_NUMBER, Some(sent), _)
                if producers.progress(sent).may_be_misjudged(sent) =>
            {
                producers.change(sent, |progress| progress.add_doubt(sent));
                return code::REQUEST_TIMED_OUT;
            }
            (_, _, Some(size)) if code::is_too_large(error) => {
                adjust_limit(&|limit| limit.on_refused(size));
                return code::NOT_ENOUGH_REPLICAS;
            }
            _ => {}
        }
        error
    }
}

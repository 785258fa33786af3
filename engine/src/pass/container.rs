//! Rules that act on an array, a map or an object as one value.

use topicveil_crds::Action;

use super::{Pass, Place, Walked, Whole};
use crate::crypto::{Content, Form};
use crate::formats::{Edits, json};
use crate::rules::CompiledRule;

impl<'a> Pass<'a> {
    /// Applies the rules that take a container as one value.
    pub fn whole(&mut self, place: &Place<'_, 'a>, whole: Whole, edits: &mut Edits) -> Walked {
        let Whole {
            container,
            input,
            span,
            empty,
            is_empty,
            before: (mark, checkpoint),
        } = whole;
        let takers = self
            .selected(place)
            .filter(|rule| rule.takes_whole(container));
        let masks = |rule: &CompiledRule| rule.action == Action::Mask && rule.enforces();
        let is_masked = is_empty && self.selected(place).any(masks);
        let mut encrypt = None;
        self.work.spans.clear();
        for rule in takers {
            let acts = self.mode.acts() && rule.enforces();
            if (is_empty && rule.action == Action::Mask) || (is_masked && !acts) {
                continue;
            }
            self.report_match(rule, place, b"");
            if acts && rule.action == Action::Mask {
                edits.rewind(mark);
                self.work.headers.truncate(checkpoint.header_edits);
                edits.replace_with(span.clone(), empty);
                self.limit_growth(rule, place, edits, mark);
            } else if acts && rule.action == Action::Encrypt {
                encrypt = encrypt.or(Some(rule));
            }
        }
        let Some(rule) = encrypt else { return Ok(()) };
        let (mut plaintext, mut envelope) = (self.work.take_buffer(), self.work.take_buffer());
        edits.render_since(mark, input, span.clone(), &mut plaintext);
        edits.rewind(mark);
        if self.seal(
            rule,
            place,
            (&plaintext, Content::Json),
            Form::Text,
            &mut envelope,
        )? {
            edits.replace(span, |out| json::encode(&envelope, Content::Raw, out));
        }
        self.work.keep_buffer(plaintext);
        self.work.keep_buffer(envelope);
        self.limit_growth(rule, place, edits, mark);
        Ok(())
    }
}

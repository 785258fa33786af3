//! Rules that act on an array, a map or an object as one value.

use topicveil_rules::Action;

use super::encrypt::Sealed;
use super::{Enforcer, Place};
use crate::crypto::{Content, Form, Plaintext};
use crate::formats::json;
use crate::rules::CompiledRule;
use crate::walk::{Edits, Visitor, WalkResult, Whole};

impl<'plan> Enforcer<'_, 'plan> {
    pub(super) fn act_on_container(
        &mut self,
        place: &Place<'_, 'plan>,
        whole: Whole,
        edits: &mut Edits,
    ) -> WalkResult {
        let Whole {
            container,
            input,
            span,
            empty,
            is_empty,
            before: mark,
            taken: header_edits,
        } = whole;
        let takers = self
            .selector
            .selected(place.state)
            .filter(|rule| rule.takes_whole(container));
        let masks = |rule: &CompiledRule| rule.action == Action::Mask && rule.enforces();
        let is_masked = is_empty && self.selector.selected(place.state).any(masks);
        let (mut encrypt, mut personal) = (None, Vec::new());
        self.context.work.matching.spans.clear();
        for rule in takers {
            let acts = self.mode.acts() && rule.enforces();
            let may_be_erased = is_empty && rule.subject.is_some() && !self.mode.acts();
            if (is_empty && rule.action == Action::Mask)
                || (is_masked && !acts)
                || may_be_erased
                || self.lacks_subject(rule, place)
            {
                continue;
            }
            self.report_match(rule, place, b"");
            if acts && rule.action == Action::Mask {
                edits.rewind(mark);
                self.context.work.headers.truncate(header_edits);
                self.context.remove_carriers_below(place);
                edits.replace_with(span.clone(), empty);
                self.limit_growth(rule, place, edits, mark);
            } else if acts && rule.action == Action::Encrypt {
                encrypt = encrypt.or(Some(rule));
                personal.extend(rule.subject.is_some().then_some(rule));
            }
        }
        let Some(rule) = encrypt else { return Ok(()) };
        let (mut plaintext, mut envelope) =
            (self.scratch().take_buffer(), self.scratch().take_buffer());
        edits.render_since(mark, input, span.clone(), &mut plaintext);
        edits.rewind(mark);
        let whole = Plaintext::new(&plaintext, Content::Json);
        match self.seal_layers(
            (rule, &personal),
            (place, header_edits),
            &whole,
            Form::Text,
            &mut envelope,
        )? {
            Sealed::Written => {
                edits.replace(span, |out| json::encode(&envelope, Content::Raw, out));
            }
            Sealed::ToBeEmptied => edits.replace_with(span, empty),
            Sealed::Blocked => {}
        }
        self.scratch().keep_buffer(plaintext);
        self.scratch().keep_buffer(envelope);
        self.limit_growth(rule, place, edits, mark);
        Ok(())
    }
}

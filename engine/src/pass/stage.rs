//! One mode applied to all parts of a record.

use topicveil_crds::Part;

use super::{Mode, Pass, Place, Step, Stop, Target, Value, Walked, Work, carried};
use crate::formats::{Edits, framing};
use crate::outcome::Rewritten;
use crate::plan::Plans;
use crate::record::View;
use crate::{Leaf, Lookup, Need, Resources};

pub(crate) struct Stage<'a> {
    pub mode: Mode,
    pub plans: &'a Plans,
    pub resources: &'a dyn Resources,
    pub record: View<'a>,
}

impl Stage<'_> {
    /// Lets a caller learn of missing schemas before anything is visited.
    pub fn require_schemas(&self) -> Result<(), Need> {
        for (part, bytes) in [
            (Part::Key, self.record.key),
            (Part::Value, self.record.value),
        ] {
            let Some(bytes) = bytes else { continue };
            let framing = self.resources.framing();
            if let Ok(Some(frame)) = framing::read(framing, part, bytes, self.record.headers)
                && let Lookup::Missing | Lookup::Unavailable = self.resources.schema(&frame.id)
            {
                return Err(Need::Schema(frame.id));
            }
        }
        Ok(())
    }

    pub fn run(
        &self,
        work: &mut Work,
        out: &mut Rewritten,
        visit: &mut dyn FnMut(&Leaf),
    ) -> Result<(), Need> {
        let Self {
            mode,
            plans,
            resources,
            record:
                View {
                    key,
                    value,
                    headers,
                },
        } = *self;
        out.unset();
        work.growth = 0;
        work.headers.start(headers);
        let mut edits = work.take_edits();
        let (part, plan) = (Part::Key, &plans.key);
        let mut pass = Pass {
            mode,
            part,
            plan,
            resources,
            headers,
            work,
            visit,
            is_covered: false,
        };
        if let Some(key) = key.filter(|key| pass.reads(key)) {
            pass.record_key(key, &mut edits)?;
            edits.finish(key, &mut out.key);
        }

        (pass.part, pass.plan) = (Part::Headers, &plans.headers);
        if !plans.headers.rules().is_empty() || pass.visits_all() {
            pass.guarded(
                0..plans.headers.rules().len(),
                &mut edits,
                Pass::each_header,
            )?;
        }

        let payload_rules = plans.payload.rules();
        (pass.part, pass.plan) = (Part::Value, &plans.value);
        pass.is_covered = payload_rules
            .iter()
            .any(|rule| rule.enforces() && rule.is_always());
        if let Some(value) = value.filter(|value| pass.reads(value)) {
            pass.document(value, &mut edits)?;
            edits.finish(value, &mut out.value);
        }

        (pass.part, pass.plan) = (Part::Payload, &plans.payload);
        if let Some(value) = value.filter(|value| mode != Mode::Survey && pass.reads(value))
            && !payload_rules.is_empty()
        {
            pass.guarded(0..payload_rules.len(), &mut edits, |pass, edits| {
                let place = Place::root(pass.start(pass.plan.fieldless())?);
                let target = Target::verbatim(edits, 0..value.len());
                pass.act(&place, &Value::opaque(value), out.value.get(), target)
            })?;
            edits.finish(value, &mut out.value);
        }
        work.keep_edits(edits);
        work.headers.finish(headers, &mut out.headers);
        Ok(())
    }
}

impl Pass<'_> {
    fn reads(&self, bytes: &[u8]) -> bool {
        match self.mode {
            Mode::Decrypt => self.restores() || crate::crypto::mentions_envelope(bytes),
            Mode::Survey => !bytes.is_empty(),
            _ => !bytes.is_empty() && !self.plan.rules().is_empty(),
        }
    }

    fn each_header(&mut self, edits: &mut Edits) -> Walked {
        let root = Place::root(self.start(self.plan.schemaless())?);
        for (index, header) in self.headers.iter().enumerate() {
            let Some(bytes) = header.value else { continue };
            let state = self.plan.automaton.name(root.state, header.name)?;
            // Rewriting one of these would make the record itself unreadable.
            let is_plumbing = || framing::owns(header.name) || carried::owns(header);
            if !self.wants_text(state) || is_plumbing() {
                continue;
            }
            let place = root.child(Step::HeaderName(header.name), state);
            self.leaf(
                &place,
                &Value::opaque(bytes),
                Target::verbatim(edits, 0..bytes.len()),
            )?;
            if !edits.is_empty() {
                self.work
                    .headers
                    .replace(index, |out| edits.render(bytes, out));
                edits.clear();
            }
        }
        Ok(())
    }

    /// Runs a walk. If the input turns out to be malformed, undoes it and tells these rules' sets.
    pub(super) fn guarded(
        &mut self,
        rules: impl IntoIterator<Item = usize>,
        edits: &mut Edits,
        walk: impl FnOnce(&mut Self, &mut Edits) -> Walked,
    ) -> Result<(), Need> {
        let before = self.checkpoint();
        match walk(self, edits) {
            Ok(()) => {}
            Err(Stop::Need(need)) => return Err(*need),
            Err(Stop::Malformed(reason)) => {
                edits.clear();
                self.rewind(before);
                self.unreadable(rules, reason);
            }
        }
        Ok(())
    }
}

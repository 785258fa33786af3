//! Which of the schemas that one ID may name a record is read under.

use super::schema::{Schema, Types};
use crate::candidates::SchemaCandidate;
use crate::framing::Frame;

const IN_DOUBT: &str = "its schema ID may be a content ID or a global ID, which name different schemas: set `framing` to apicurioContentId or apicurioGlobalId";

pub(crate) struct Candidate {
    is_default_kind: bool,
    is_of_topic: bool,
    schema: Schema,
}

impl Schema {
    /// Itself it reads nothing, so that whoever does not choose a candidate cannot misread.
    pub(super) fn of_candidates(text: &str) -> Self {
        let sources: Vec<SchemaCandidate> = serde_json::from_str(text).unwrap_or_default();
        let compile = |candidate: &SchemaCandidate| Candidate {
            is_default_kind: candidate.is_default_kind,
            is_of_topic: candidate.is_of_topic,
            schema: Self::compile(&candidate.source),
        };
        Self {
            candidates: sources.iter().map(compile).collect(),
            ..Self::build(|_| Ok(Types::Invalid(IN_DOUBT.into())))
        }
    }

    /// The schema to read a record under. `fits` says whether the record decodes under one.
    pub(crate) fn for_record(&self, frame: &Frame, fits: impl Fn(&Self) -> bool) -> &Self {
        if self.candidates.is_empty() {
            return self;
        }
        let only = |wanted: &dyn Fn(&Candidate) -> bool| {
            let mut found = self.candidates.iter().filter(|it| wanted(it));
            found.next().filter(|_| found.next().is_none())
        };
        // What does not compile cannot be ruled out.
        let fits =
            |it: &Candidate| matches!(it.schema.types, Types::Invalid(_)) || fits(&it.schema);
        let chosen = if frame.body == 0 {
            // A header's name says which kind of ID it holds.
            only(&|it| it.is_default_kind)
        } else {
            only(&|it| it.is_of_topic && fits(it))
                .or_else(|| only(&fits))
                // A damaged record is refused for its own fault.
                .or_else(|| only(&|it| it.is_of_topic && !self.candidates.iter().any(fits)))
        };
        chosen.map_or(self, |it| &it.schema)
    }
}

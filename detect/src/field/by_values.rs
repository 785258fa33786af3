//! What a field's values show where its name claims nothing.

use super::name::Owner;
use super::neighbours::Context;
use super::person_name::NameForm::{self, *};
use super::profile::{Field, Found};
use super::verdict::Confidence::{self, *};
use super::vocabulary::{Holds, Sense};
use crate::Detector;

impl Field {
    /// What the field as a whole holds.
    pub(super) fn by_all_values(&self, context: &Context) -> Option<(Detector, Confidence)> {
        let (counts, source) = (&self.counts, context.source);
        let person = || {
            Some((
                Detector::Person,
                self.names_throughout().filter(|_| !context.is_of_animals)?,
            ))
        };
        match () {
            _ if counts.values == 0 => None,
            // A rule could not tell its values from others, except by a detector.
            _ if self.is_nameless || self.has_varying_name => person(),
            _ if self.hints.is_identifier_list
                && counts.sentences == 0
                && source.give_a_sex_or_birth =>
            {
                Some((Detector::GovernmentId, Medium))
            }
            // `assignee.key`
            _ if self.meaning.head == Sense::Id
                && self.meaning.owner == Owner::Person
                && counts.share_of(&[Login]) >= 0.7 =>
            {
                Some((Detector::Username, Low))
            }
            _ if counts.share(counts.dialled) >= 0.8 => Some((Detector::Phone, Low)),
            _ if self.is_sensitive(context) => Some((Detector::Sensitive, Medium)),
            _ => person().or(self
                .is_in_a_patient_s_chart(context)
                .then_some((Detector::Sensitive, Low))),
        }
    }

    fn is_in_a_patient_s_chart(&self, context: &Context) -> bool {
        let is_about_something_else = self.meaning.holds() == Some(Holds::Party)
            || self.meaning.owner == Owner::Organisation
            || matches!(
                self.meaning.head,
                Sense::Id | Sense::Time | Sense::Organisation
            );
        context.source.show_a_patient
            && context.source.involve_a_person()
            && self.counts.share(self.counts.findings) >= 0.7
            && !is_about_something_else
    }

    fn is_sensitive(&self, context: &Context) -> bool {
        let (counts, source, head) = (&self.counts, context.source, self.meaning.head);
        let is_one_kind_of_record = head == Sense::About && counts.distinct.len() == 1;
        let is_of_a_patient = self.hints.is_finding
            || counts.share(counts.illnesses) >= 0.1 && !is_one_kind_of_record
            || head == Sense::Prose && counts.share(counts.sentences) >= 0.5;
        let has_the_words = counts.share(counts.sexes) >= 0.7
            || counts.share(counts.groups) >= 0.4 && counts.share_of(&[Full]) < 0.3
            || counts.share(counts.illnesses) >= 0.3 && !is_one_kind_of_record;
        source.show_a_patient && !context.is_a_medical_catalogue() && is_of_a_patient
            || source.involve_a_person() && head != Sense::Thing && has_the_words
    }

    fn names_throughout(&self) -> Option<Confidence> {
        let share = |forms: &[NameForm]| self.counts.share_of(forms);
        let (meaning, distinct) = (self.meaning, self.counts.distinct.len());
        let by_count = if distinct >= 4 { Medium } else { Low };
        let names_a_thing = self.hints.shows_no_human
            || meaning.head == Sense::Id && meaning.owner != Owner::Person
            || meaning.owner.is_impersonal()
                && (meaning.names_its_owner || meaning.holds() == Some(Holds::Name));
        match () {
            _ if matches!(meaning.head, Sense::Place | Sense::About) => None,
            // A few values that recur are states or kinds, perhaps in another language.
            _ if distinct <= 2 && self.counts.values > 20 && !self.is_free_text() => None,
            _ if names_a_thing => (share(&[Full]) >= 0.8 && distinct >= 8).then_some(Low),
            _ if self.is_nameless || self.has_varying_name => {
                (share(&[Full, Given]) >= 0.5).then_some(by_count)
            }
            _ if meaning.head == Sense::Id && share(&[Full]) < 0.6 => None,
            _ if share(&[Full]) >= 0.6 => Some(by_count),
            _ if share(&[Full, Given]) >= 0.75 && distinct >= 4 => Some(Medium),
            _ if share(&[Given, Surname]) >= 0.85 && distinct >= 12 => Some(Low),
            _ => None,
        }
    }

    /// What a detector found in some of the values.
    pub(super) fn by_matches(
        &self,
        detector: Detector,
        found: &Found,
        context: &Context,
    ) -> Option<Confidence> {
        let is_always_whole = found.whole == found.anywhere;
        match detector {
            _ if found.labelled > 0 => Some(Medium),
            Detector::Person => self.names_in_prose(found, context),
            Detector::Email if self.hints.is_message_id && found.whole == 0 => None,
            Detector::Email | Detector::Iban => Some(High),
            Detector::Coordinates if self.is_a_fixed_position(context) => None,
            Detector::Postcode if context.is_a_catalogue() => None,
            Detector::IpAddress if self.is_of_a_server(context) && is_always_whole => None,
            _ if self.counts.share(found.anywhere) > 0.5 => Some(High),
            // Firms and films are named like addresses now and then.
            Detector::StreetAddress => {
                let is_prose = self.is_free_text() || self.meaning.head == Sense::Description;
                (is_prose || self.counts.share(found.anywhere) >= 0.1).then_some(Medium)
            }
            Detector::IpAddress | Detector::Secret => Some(Medium),
            // A model's number in a product's title.
            Detector::Phone | Detector::GovernmentId
                if self.meaning.head == Sense::Thing
                    && context.is_a_catalogue()
                    && self.counts.share(found.anywhere) < 0.05 =>
            {
                None
            }
            _ if found.codes == found.anywhere
                && self.counts.codes.match_by_chance(detector, found.codes) =>
            {
                None
            }
            _ => Some(Medium),
        }
    }

    fn is_free_text(&self) -> bool {
        self.is_nameless || self.has_varying_name || self.meaning.head == Sense::Prose
    }

    /// Places and products pass for names now and then, so one is enough only where people write freely.
    fn names_in_prose(&self, found: &Found, context: &Context) -> Option<Confidence> {
        let (meaning, is_free_text) = (self.meaning, self.is_free_text());
        let share = |count| self.counts.share(count);
        let (full, is_prose) = (share(found.full_names), share(self.counts.sentences) >= 0.5);
        let is_of_a_thing = meaning.owner.is_impersonal()
            && (meaning.names_its_owner || meaning.holds() == Some(Holds::Name));
        let is_listed = match () {
            _ if is_free_text && full >= 0.1 => return Some(Medium),
            _ if is_free_text => found.full_names > 0 || share(found.given_names) > 0.1,
            _ if matches!(meaning.head, Sense::Id | Sense::Place) => false,
            // Airports and schools are named after people.
            _ if self.counts.share_of(&[Organisation]) > 0.5 && meaning.owner != Owner::Person => {
                false
            }
            _ if meaning.owner == Owner::Person || meaning.holds() == Some(Holds::Party) => {
                full > 0.1
            }
            // A blurb or a title names authors, actors and brands.
            _ if is_of_a_thing || context.is_a_catalogue() => {
                is_prose && full >= 0.8 && meaning.holds().is_none()
            }
            _ if is_prose => full > 0.1,
            _ => full >= 0.5 || full >= 0.25 && found.full_names >= 5,
        };
        is_listed.then_some(Low)
    }
}

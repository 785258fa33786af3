//! Whether the values and the neighbours bear out what a field's name claims.

use super::label::AttributePart;
use super::name::Owner;
use super::neighbours::Context;
use super::person_name::NameForm::{self, *};
use super::profile::Field;
use super::verdict::Confidence::{self, *};
use super::vocabulary::{Claim, Holds, Sense};
use crate::Detector;

impl Field {
    fn owner(&self, context: &Context) -> Owner {
        match self.meaning.owner {
            Owner::Unnamed if self.parent().is_empty() => context.source_owner,
            owner => owner,
        }
    }

    pub(super) fn by_name(
        &self,
        claim: Claim,
        context: &Context,
    ) -> Option<(Detector, Confidence)> {
        let (counts, siblings, source) = (&self.counts, context.siblings, context.source);
        if counts.share(counts.possible) < 0.4 {
            return None;
        }
        let agreed = match (claim.is_plain, counts.share(counts.typical) >= 0.5) {
            (true, true) => Some(High),
            (true, false) | (false, true) => Some(Medium),
            (false, false) => None,
        };
        let given = |condition: bool| agreed.filter(|_| condition);
        let is_of_a_business =
            self.owner(context) == Owner::Organisation && !siblings.describe_a_person;
        let is_in_an_address =
            siblings.name_a_place || siblings.give_a_street || siblings.describe_a_person;
        let head = self.meaning.head;
        let is_last_word =
            head.holds() == Some(claim.holds) || matches!(head, Sense::Id | Sense::Number);
        let confidence = match claim.holds {
            Holds::Name | Holds::Party => return self.by_generic_name(claim, context),
            Holds::PersonName if !claim.is_plain => {
                given(counts.distinct.len() > 1 || siblings.involve_a_person())
            }
            Holds::Street if !claim.is_plain && self.meaning.owner == Owner::Thing => None,
            Holds::Street if agreed.is_none() && counts.numbers > 0 => None,
            Holds::Street if agreed.is_none() => {
                let is_beside_a_town = siblings.name_a_place || siblings.give_a_postcode;
                (is_last_word && is_beside_a_town && siblings.involve_a_person()).then_some(Low)
            }
            Holds::Street if !claim.is_plain => given(is_in_an_address),
            Holds::Street | Holds::Address if is_of_a_business => agreed.map(|_| Low),
            Holds::HouseNumber if !claim.is_plain => {
                (is_last_word && siblings.give_a_street).then_some(Medium)
            }
            Holds::HouseNumber => given(is_in_an_address),
            Holds::Postcode if is_of_a_business => given(source.give_a_street).map(|_| Low),
            Holds::Postcode if source.give_a_street => agreed,
            Holds::Postcode => {
                given(!context.is_a_catalogue() && (claim.is_plain || is_in_an_address))
            }
            Holds::Coordinate | Holds::Position if self.is_a_fixed_position(context) => None,
            Holds::Coordinate | Holds::Position
                if !source.involve_a_person() && !source.track_a_device =>
            {
                agreed.map(|_| Low)
            }
            Holds::Username if !claim.is_plain && context.is_a_catalogue() => None,
            Holds::Username => {
                given(self.meaning.owner != Owner::Organisation || siblings.give_a_contact)
            }
            Holds::IpAddress => given(!self.is_of_a_server(context)),
            Holds::GovernmentId if !claim.is_plain && self.meaning.owner == Owner::Organisation => {
                None
            }
            Holds::GovernmentId if agreed.is_none() => {
                (is_last_word && siblings.describe_a_person).then_some(Low)
            }
            // `ODFIIdentification` in a batch of payments.
            Holds::GovernmentId if !claim.is_plain && self.meaning.owner == Owner::Unknown => {
                given(siblings.involve_a_person() || self.meaning.mentions_person)
            }
            Holds::GovernmentId | Holds::CardCode => {
                given(claim.is_plain || source.involve_a_person())
            }
            Holds::Sex | Holds::Sensitive | Holds::BirthDate
                if source.show_no_human && !source.give_a_contact =>
            {
                given(source.identify_somebody && !context.is_of_animals)
            }
            // `race` and `party` beside a sex.
            Holds::Sensitive if agreed.is_none() => (is_last_word
                && siblings.give_a_sex_or_birth
                && (head != Sense::Id || counts.distinct.len() < 10)
                && counts.share_of(&[Full]) < 0.5)
                .then_some(Medium),
            Holds::Sex if agreed.is_none() => {
                let is_coded = counts.numbers == counts.values && source.involve_a_person();
                let is_of_a_person = siblings.describe_a_person || is_coded;
                (is_last_word && is_of_a_person && counts.distinct.len() <= 2).then_some(Low)
            }
            Holds::Health if agreed.is_none() => {
                (source.show_a_patient && !context.is_a_medical_catalogue()).then_some(Medium)
            }
            Holds::Health => given(!context.is_a_medical_catalogue()),
            _ => agreed,
        };
        Some((claim.holds.detector(), confidence?))
    }

    /// Of an airport, a shop or a town, and so of nobody.
    pub(super) fn is_a_fixed_position(&self, context: &Context) -> bool {
        let (siblings, owner) = (context.siblings, self.owner(context));
        let is_of_a_thing = siblings.name_a_thing && owner != Owner::Person
            || owner == Owner::Organisation
            || owner == Owner::Thing && self.meaning.names_its_owner;
        siblings.show_a_landmark && !siblings.involve_a_person()
            || !context.source.track_a_device
                && (context.is_a_catalogue() || is_of_a_thing && !siblings.describe_a_person)
    }

    pub(super) fn is_of_a_server(&self, context: &Context) -> bool {
        let is_an_interface_s = context.siblings.show_a_network
            && !context.siblings.involve_a_person()
            && !self.hints.is_a_visitor_s;
        self.hints.is_of_a_server || is_an_interface_s
    }

    /// `name` and `author` hold people's names, logins, or the names of firms and things.
    fn by_generic_name(&self, claim: Claim, context: &Context) -> Option<(Detector, Confidence)> {
        let share = |forms: &[NameForm]| self.counts.share_of(forms);
        let (clear, listed) = (share(&[Full, Given]), share(&[Full, Given, Surname]));
        let (siblings, distinct) = (context.siblings, self.counts.distinct.len());
        let owner = match claim.holds {
            Holds::Party if claim.is_plain => Owner::Person,
            Holds::Party => Owner::PersonOrProgram,
            _ if self.hints.is_in_a_person_s_profile => Owner::Person,
            _ => self.owner(context),
        };
        let is_a_person_s = owner == Owner::Person;
        let is_beside_a_person = siblings.describe_a_person
            || siblings.give_a_contact
            || siblings.give_a_street
            || owner == Owner::Address;
        let is_expected = claim.holds == Holds::Name
            && (is_a_person_s
                || siblings.describe_a_person
                    && !self.meaning.names_its_owner
                    && !owner.is_impersonal());
        let is_beside_its_owner = claim.holds == Holds::Name
            && siblings.give_a_contact
            && !self.meaning.names_its_owner
            && !owner.is_impersonal();
        let is_bare_and_short =
            self.attribute_part == AttributePart::Name && self.counts.sentences == 0;
        let confidence = match () {
            _ if (self.hints.shows_no_human || context.is_of_animals) && !is_a_person_s => {
                return None;
            }
            _ if owner.is_impersonal() && self.meaning.names_its_owner => return None,
            _ if siblings.form_an_attribute && clear < 0.5 => return None,
            _ if share(&[Organisation]) > 0.3 && share(&[Full]) < 0.3 => return None,
            _ if (is_a_person_s || owner == Owner::PersonOrProgram) && clear >= 0.5 => High,
            _ if is_a_person_s && (listed >= 0.5 || clear >= 0.3) => Medium,
            _ if is_a_person_s && share(&[Login]) >= 0.5 => {
                return Some((Detector::Username, Medium));
            }
            _ if self.hints.may_be_a_login && self.counts.handles == self.counts.values => {
                return Some((Detector::Username, Low));
            }
            _ if owner == Owner::Organisation
                && !siblings.describe_a_person
                && share(&[Full]) < 0.8 =>
            {
                return None;
            }
            _ if is_beside_a_person && clear >= 0.4 => High,
            _ if is_beside_its_owner && share(&[Login]) >= 0.5 && !is_expected => {
                return Some((Detector::Username, Low));
            }
            _ if is_expected && listed + share(&[Unlisted, Login]) >= 0.5 => Medium,
            // A few values, such as `Test User`, cannot overrule the name.
            _ if is_expected && (distinct < 8 || is_beside_its_owner) => Low,
            _ if self.meaning.owner.is_impersonal() => return None,
            _ if owner.is_impersonal() && share(&[Full]) < 0.7 => return None,
            _ if share(&[Full]) >= 0.4 => Medium,
            _ if clear >= 0.7 && (distinct >= 3 || owner == Owner::Unnamed) => Medium,
            _ if owner == Owner::PersonOrProgram && share(&[Full]) >= 0.2 && distinct >= 8 => Low,
            _ if is_beside_its_owner && is_bare_and_short && siblings.give_an_email => Low,
            _ => return None,
        };
        Some((Detector::Person, confidence))
    }
}

//! What the fields around one say of it.

use super::hints::{has_word, is_listed_or_its_plural};
use super::label::AttributePart;
use super::name::{Owner, senses_of};
use super::person_name::NameForm;
use super::profile::Field;
use super::value::is_listed;
use super::verdict::{Confidence, Verdict};
use super::vocabulary::{Holds, Sense};
use super::words::Words;
use crate::Detector;

/// Of the fields of one object, or of a whole source.
#[derive(Clone, Copy, Default)]
pub(super) struct Neighbours {
    /// One holds what only a person has: a surname, a login, a date of birth.
    pub describe_a_person: bool,
    /// One holds a way to reach somebody, which a business has too.
    pub give_a_contact: bool,
    /// One holds a name, a login, a way to reach somebody, or a card's or a national number.
    pub identify_somebody: bool,
    pub give_a_street: bool,
    /// One is named after a person's role, as `customer_id` is.
    pub mention_a_person: bool,
    pub name_a_place: bool,
    /// One names or measures a product, a place or the like.
    pub describe_a_thing: bool,
    /// `name` itself holds no person's name, so the object is some thing.
    pub name_a_thing: bool,
    pub give_a_sex_or_birth: bool,
    pub track_a_device: bool,
    pub show_a_patient: bool,
    pub show_no_human: bool,
    pub give_an_email: bool,
    pub give_a_postcode: bool,
    /// They are an attribute's name and value.
    pub form_an_attribute: bool,
    /// They are of an airport, a town or an area on a map.
    pub show_a_landmark: bool,
    /// One holds a netmask or a gateway, so an address beside it is an interface's.
    pub show_a_network: bool,
}

impl Neighbours {
    /// `sure` is what the field holds whatever its neighbours are.
    pub fn add(&mut self, field: &Field, sure: &[Verdict]) {
        use Detector::*;
        let is_sure = |it: &&Verdict| {
            let may_be_a_slug = it.detector == Username && field.hints.may_be_a_slug;
            it.is_whole_field && it.confidence >= Confidence::Medium && !may_be_a_slug
        };
        for verdict in sure.iter().filter(is_sure) {
            self.identify_somebody |= matches!(
                verdict.detector,
                Person | Username | Email | Phone | CreditCard | UsSsn | GovernmentId
            );
            match verdict.detector {
                Person
                    if field.meaning.claim.is_none()
                        || field.meaning.holds() == Some(Holds::Party) =>
                {
                    self.mention_a_person = true
                }
                Email | Phone | Person | Username if field.meaning.names_its_owner => {
                    self.mention_a_person = true
                }
                Person
                    if field.meaning.holds() == Some(Holds::Name)
                        && verdict.confidence < Confidence::High
                        && field.counts.share_of(&[NameForm::Full]) < 0.4 =>
                {
                    self.mention_a_person = true
                }
                Email => (self.give_a_contact, self.give_an_email) = (true, true),
                Phone => self.give_a_contact = true,
                StreetAddress => self.give_a_street = true,
                Postcode => self.give_a_postcode = true,
                Iban | BankAccount | Coordinates | Sensitive | IpAddress | Secret | DeviceId => {}
                _ => self.describe_a_person = true,
            }
        }
        let meaning = field.meaning;
        let is_listed_as = |holds| meaning.holds() == Some(holds) && !sure.is_empty();
        let is_other_name = sure.is_empty() && meaning.holds() == Some(Holds::Name);
        self.mention_a_person |= meaning.mentions_person || field.hints.is_a_person_s_trait;
        self.give_a_sex_or_birth |= is_listed_as(Holds::Sex) || is_listed_as(Holds::BirthDate);
        self.track_a_device |= field.hints.tracks_a_device;
        self.name_a_thing |=
            is_other_name && (!meaning.names_its_owner || meaning.owner == Owner::Organisation);
        self.show_a_patient |= field.counts.possible > 0
            && meaning
                .claim
                .is_some_and(|it| it.is_plain && it.holds == Holds::Health);
        self.name_a_place |= meaning.head == Sense::Place;
        self.describe_a_thing |= meaning.head == Sense::Thing || is_other_name;
        self.show_a_patient |= field.hints.shows_a_patient;
        self.show_no_human |= field.hints.shows_no_human;
        self.show_a_landmark |= field.hints.shows_a_landmark || field.counts.names_an_area;
        self.form_an_attribute |= field.attribute_part == AttributePart::Value
            && field.counts.found.values().any(|it| it.labelled > 0);
        self.show_a_network |= field.hints.shows_a_network;
        self.show_a_patient |= field.counts.refers_to_a_patient;
        self.mention_a_person |= field.counts.refers_to_a_patient;
    }

    pub fn involve_a_person(&self) -> bool {
        self.describe_a_person || self.give_a_contact || self.mention_a_person
    }
}

/// All that is known of a field but its own name and values.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub siblings: Neighbours,
    pub source: Neighbours,
    /// What the topic or file is named after.
    pub source_owner: Owner,
    pub is_of_animals: bool,
    /// It is named as `diseases` is.
    pub is_of_illnesses: bool,
}

impl Context {
    pub fn of_source(name: &str) -> Self {
        let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let mut senses = senses_of(name);
        let words = Words::of(name);
        let extensions = words
            .iter()
            .rev()
            .take_while(|it| is_listed("extension", it))
            .count();
        senses.truncate(senses.len().saturating_sub(extensions));
        // `customers_export` is of people, and `shop.signups` of no shop.
        let last = senses
            .iter()
            .rfind(|&&it| !matches!(it, Sense::Unknown | Sense::About));
        let source_owner = match Owner::of_last(last.map_or(&[], std::slice::from_ref)) {
            Some(Owner::Person | Owner::PersonOrProgram) => Owner::Person,
            _ => Owner::of_last(&senses)
                .filter(|it| it.is_impersonal())
                .unwrap_or(Owner::Unnamed),
        };
        let is_of_animals = words
            .iter()
            .nth_back(extensions)
            .is_some_and(|it| is_listed_or_its_plural("not-human", it));
        Self {
            siblings: Neighbours::default(),
            source: Neighbours {
                mention_a_person: source_owner == Owner::Person,
                show_no_human: is_of_animals,
                show_a_patient: has_word("clinical", &words),
                ..Neighbours::default()
            },
            source_owner,
            is_of_animals,
            is_of_illnesses: senses.iter().any(|it| it.holds() == Some(Holds::Health)),
        }
    }

    /// A list of diseases or drugs, which tells of nobody's health.
    pub fn is_a_medical_catalogue(&self) -> bool {
        self.is_of_illnesses && !self.source.involve_a_person() && !self.source.give_a_sex_or_birth
    }

    /// A list of places or goods, in which a postcode or a position is nobody's.
    pub fn is_a_catalogue(&self) -> bool {
        let source = self.source;
        !source.involve_a_person() && (source.describe_a_thing || source.name_a_place)
    }
}

//! What the fields around one say of it.

use super::hints::has_word;
use super::name::{Owner, senses_of};
use super::profile::Field;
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
    pub give_a_street: bool,
    /// One is named after a person's role, as `customer_id` is.
    pub mention_a_person: bool,
    pub name_a_place: bool,
    /// One names or measures a product, a place or the like.
    pub describe_a_thing: bool,
    pub show_a_patient: bool,
    pub show_no_human: bool,
}

impl Neighbours {
    /// `sure` is what the field holds whatever its neighbours are.
    pub fn add(&mut self, field: &Field, sure: &[Verdict]) {
        use Detector::*;
        let is_sure = |it: &&Verdict| it.is_whole_field && it.confidence >= Confidence::Medium;
        for verdict in sure.iter().filter(is_sure) {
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
                Email | Phone => self.give_a_contact = true,
                StreetAddress => self.give_a_street = true,
                Iban | BankAccount | Postcode | Coordinates | Sensitive | IpAddress | Secret
                | DeviceId => {}
                _ => self.describe_a_person = true,
            }
        }
        let meaning = field.meaning;
        self.mention_a_person |= meaning.mentions_person;
        self.name_a_place |= meaning.head == Sense::Place;
        self.describe_a_thing |=
            meaning.head == Sense::Thing || sure.is_empty() && meaning.holds() == Some(Holds::Name);
        self.show_a_patient |= field.hints.shows_a_patient;
        self.show_no_human |= field.hints.shows_no_human;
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
}

impl Context {
    pub fn of_source(name: &str) -> Self {
        let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let mut senses = senses_of(name);
        // Extensions, versions and the like.
        senses.retain(|sense| !matches!(sense, Sense::Unknown | Sense::About));
        let source_owner = Owner::of_last(&senses).unwrap_or(Owner::Unnamed);
        Self {
            siblings: Neighbours::default(),
            source: Neighbours {
                mention_a_person: source_owner == Owner::Person,
                show_a_patient: has_word("clinical", &Words::of(name)),
                ..Neighbours::default()
            },
            source_owner,
        }
    }

    /// A list of places or goods, in which a postcode, a position or a sex is nobody's.
    pub fn is_a_catalogue(&self) -> bool {
        let source = self.source;
        !source.involve_a_person() && (source.describe_a_thing || source.name_a_place)
    }
}

//! Decides what each field holds.

use foldhash::HashMap;

use super::name::Owner;
use super::neighbours::{Context, Neighbours};
use super::person_name::NameForm::{self, *};
use super::profile::{Field, Found};
use super::vocabulary::{Claim, Holds, Sense};
use crate::{Detector, Detectors};
use Confidence::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// The values or the neighbours suggest it, and little confirms it.
    Low,
    /// The name or the values show it.
    Medium,
    /// The name and the values agree, or the values prove it.
    High,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        match self {
            Low => "low",
            Medium => "medium",
            High => "high",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub detector: Detector,
    pub confidence: Confidence,
    /// Holding it is the field's job, so even values that a detector would miss are personal.
    pub is_whole_field: bool,
    /// Passwords or card codes as people type them, which nobody should store.
    pub is_typed_secret: bool,
}

/// What each of the fields of one topic or file holds, in the order of [`Detector`].
pub fn judge(wanted: Detectors, source: &str, fields: &[&Field]) -> Vec<Vec<Verdict>> {
    let alone = Context::of_source(source);
    let mut source = alone.source;
    let mut objects: HashMap<&str, Neighbours> = HashMap::default();
    for field in fields {
        let sure = field.verdicts(&alone);
        source.add(field, &sure);
        objects.entry(field.parent()).or_default().add(field, &sure);
    }
    let judge = |field: &&Field| {
        let siblings = objects.get(field.parent()).copied().unwrap_or_default();
        let mut verdicts = field.verdicts(&Context {
            siblings,
            source,
            ..alone
        });
        verdicts.retain(|verdict| wanted.contains(verdict.detector));
        verdicts
    };
    fields.iter().map(judge).collect()
}

impl Field {
    fn verdicts(&self, context: &Context) -> Vec<Verdict> {
        let named = (self.meaning.claim)
            .and_then(|claim| self.by_name(claim, context))
            .or_else(|| self.by_all_values(context));
        let mut verdicts = Vec::from_iter(named.map(|(detector, confidence)| Verdict {
            detector,
            confidence,
            is_whole_field: true,
            is_typed_secret: self.is_typed_secret(),
        }));
        for (&detector, found) in &self.counts.found {
            let is_whole_field = self.counts.share(found.whole) > 0.5
                || found.labelled > 0 && !self.has_varying_name;
            match named {
                Some((kind, _)) if kind == detector && self.counts.share(found.whole) > 0.5 => {
                    verdicts[0].confidence =
                        verdicts[0].confidence.max(if detector == Detector::Person {
                            Low
                        } else {
                            High
                        })
                }
                Some((kind, _)) if kind == detector => {}
                // Streets are named after people, and a login or a password may be a name.
                Some(_) if detector == Detector::Person => {}
                _ => verdicts.extend(self.by_matches(detector, found, context).map(|confidence| {
                    Verdict {
                        detector,
                        confidence,
                        is_whole_field,
                        is_typed_secret: false,
                    }
                })),
            }
        }
        // `username` may hold email addresses, and `tax_id` what one country's detector knows.
        if named.is_some()
            && verdicts[1..]
                .iter()
                .any(|it| self.counts.share(self.counts.found[&it.detector].whole) >= 0.8)
        {
            verdicts.remove(0);
        }
        verdicts.sort_unstable_by_key(|verdict| verdict.detector);
        verdicts
    }

    fn is_typed_secret(&self) -> bool {
        matches!(
            self.meaning.holds(),
            Some(Holds::Password | Holds::CardCode)
        )
    }

    fn owner(&self, context: &Context) -> Owner {
        match self.meaning.owner {
            Owner::Unnamed if self.parent().is_empty() => context.source_owner,
            owner => owner,
        }
    }

    fn by_name(&self, claim: Claim, context: &Context) -> Option<(Detector, Confidence)> {
        let counts = &self.counts;
        if counts.share(counts.possible) < 0.4 {
            return None;
        }
        let (siblings, source) = (context.siblings, context.source);
        let is_typical = counts.share(counts.typical) >= 0.5;
        let agreed = match (claim.is_plain, is_typical) {
            (true, true) => Some(High),
            (true, false) | (false, true) => Some(Medium),
            (false, false) => None,
        };
        let is_of_a_business = self.owner(context).is_impersonal() && !siblings.describe_a_person;
        let confidence = match claim.holds {
            Holds::Name | Holds::Party => return self.by_generic_name(claim, context),
            Holds::Street if !claim.is_plain => {
                let is_in_address =
                    siblings.name_a_place || siblings.give_a_street || siblings.describe_a_person;
                agreed.filter(|_| is_in_address)
            }
            Holds::Street | Holds::Address if is_of_a_business => agreed.map(|_| Low),
            Holds::HouseNumber => agreed.filter(|_| {
                siblings.give_a_street || siblings.name_a_place || siblings.describe_a_person
            }),
            Holds::Postcode if source.give_a_street => agreed,
            Holds::Postcode if !claim.is_plain => agreed.filter(|_| {
                siblings.describe_a_person || siblings.name_a_place && !context.is_a_catalogue()
            }),
            Holds::Postcode => agreed.filter(|_| !context.is_a_catalogue()),
            Holds::Coordinate | Holds::Position if context.is_a_catalogue() => None,
            Holds::Coordinate | Holds::Position if !source.involve_a_person() => {
                agreed.map(|_| Low)
            }
            Holds::Sex
                if (is_of_a_business || source.show_no_human) && !source.involve_a_person() =>
            {
                None
            }
            Holds::IpAddress if self.hints.is_of_a_server => None,
            Holds::Sensitive if agreed.is_none() => (siblings.describe_a_person
                && counts.distinct.len() > 1
                && counts.share_of(&[Full]) < 0.5)
                .then_some(Low),
            Holds::Health if agreed.is_none() => source.show_a_patient.then_some(Medium),
            Holds::Health if !source.show_a_patient && context.is_a_catalogue() => None,
            Holds::GovernmentId | Holds::CardCode if !claim.is_plain => {
                agreed.filter(|_| source.involve_a_person())
            }
            Holds::PersonName if !claim.is_plain => {
                agreed.filter(|_| counts.distinct.len() > 1 || siblings.involve_a_person())
            }
            _ => agreed,
        };
        Some((claim.holds.detector(), confidence?))
    }

    /// `name` and `author` hold people's names, logins, or the names of firms and things.
    fn by_generic_name(&self, claim: Claim, context: &Context) -> Option<(Detector, Confidence)> {
        let share = |forms: &[NameForm]| self.counts.share_of(forms);
        let (listed, siblings) = (share(&[Full, Given, Surname]), context.siblings);
        let person = |confidence| Some((Detector::Person, confidence));
        let owner = match claim.holds {
            Holds::Party if claim.is_plain => Owner::Person,
            Holds::Party => Owner::PersonOrProgram,
            _ => self.owner(context),
        };
        let is_named_a_person_s = matches!(owner, Owner::Person | Owner::PersonOrProgram);
        // A few values, such as `Test User`, cannot overrule the name.
        let is_beyond_doubt = claim.holds == Holds::Name
            && self.counts.distinct.len() < 8
            && (owner == Owner::Person
                || siblings.describe_a_person
                    && !self.meaning.names_its_owner
                    && !owner.is_impersonal());
        let is_beside_a_person = siblings.describe_a_person
            || siblings.give_a_contact
            || siblings.give_a_street
            || owner == Owner::Address;
        match () {
            _ if self.meaning.owner.is_impersonal() && claim.holds == Holds::Name => None,
            _ if share(&[Organisation]) > 0.3 && share(&[Full]) < 0.3 => None,
            _ if is_named_a_person_s && share(&[Full, Given]) >= 0.5 => person(High),
            _ if owner == Owner::Person && listed >= 0.3 => person(Medium),
            _ if owner == Owner::Person && share(&[Login]) >= 0.5 => {
                Some((Detector::Username, Medium))
            }
            _ if owner == Owner::Person
                && claim.holds == Holds::Name
                && listed + share(&[Unlisted, Login]) >= 0.5 =>
            {
                person(Low)
            }
            _ if is_beside_a_person && share(&[Full, Given]) >= 0.4 => person(High),
            _ if is_beyond_doubt => person(Low),
            _ if owner.is_impersonal() => None,
            _ if siblings.describe_a_person && listed + share(&[Unlisted]) >= 0.5 => person(Medium),
            _ if share(&[Full]) >= 0.4 || share(&[Full, Given]) >= 0.7 => person(Medium),
            _ => None,
        }
    }

    /// Where the name says nothing, most of the values must agree.
    fn by_all_values(&self, context: &Context) -> Option<(Detector, Confidence)> {
        let (counts, source) = (&self.counts, context.source);
        let share = |forms: &[NameForm]| counts.share_of(forms);
        let distinct = counts.distinct.len();
        if counts.values == 0 {
            return None;
        }
        if self.is_nameless || self.has_varying_name {
            return (share(&[Full, Given]) >= 0.5)
                .then_some((Detector::Person, if distinct >= 4 { Medium } else { Low }));
        }
        if self.hints.is_identifier_list && source.describe_a_person {
            return Some((Detector::GovernmentId, Medium));
        }
        if self.hints.is_finding && source.show_a_patient {
            return Some((Detector::Sensitive, Medium));
        }
        if source.involve_a_person()
            && self.meaning.head != Sense::Thing
            && (counts.share(counts.sexes) >= 0.7
                || counts.share(counts.groups) >= 0.4 && share(&[Full]) < 0.3
                || counts.share(counts.illnesses) >= 0.3)
        {
            return Some((Detector::Sensitive, Medium));
        }
        let names_a_thing = self.meaning.owner.is_impersonal() || self.meaning.head == Sense::Id;
        let confidence = match () {
            _ if self.meaning.head == Sense::Place => None,
            _ if share(&[Full]) >= 0.8 && distinct >= 8 => {
                Some(if names_a_thing { Low } else { Medium })
            }
            _ if names_a_thing => None,
            _ if share(&[Full]) >= 0.6 => Some(if distinct >= 4 { Medium } else { Low }),
            _ if share(&[Full, Given]) >= 0.75 && distinct >= 4 => Some(Medium),
            _ if share(&[Given, Surname]) >= 0.85 && distinct >= 12 => Some(Low),
            _ => None,
        };
        Some((Detector::Person, confidence?))
    }

    /// What a detector found inside some of the values.
    fn by_matches(
        &self,
        detector: Detector,
        found: &Found,
        context: &Context,
    ) -> Option<Confidence> {
        let counts = &self.counts;
        if found.labelled > 0 {
            return Some(Medium);
        }
        if detector == Detector::Person {
            return self.by_names_in_prose(found);
        }
        // One number in ten passes a checksum by chance.
        let alike = counts
            .numbers
            .get(found.digits)
            .copied()
            .unwrap_or_default();
        if found.whole == found.anywhere
            && found.digits > 0
            && found.whole * 3 < alike
            && detector != Detector::IpAddress
        {
            return None;
        }
        let is_common = counts.share(found.anywhere) > 0.5;
        match detector {
            Detector::Coordinates | Detector::Postcode if context.is_a_catalogue() => None,
            Detector::IpAddress if self.hints.is_of_a_server && found.whole == found.anywhere => {
                None
            }
            Detector::Email | Detector::Iban => Some(High),
            _ if is_common => Some(High),
            _ => Some(Medium),
        }
    }

    /// Places and products pass for names now and then, so one is enough only where people write freely.
    fn by_names_in_prose(&self, found: &Found) -> Option<Confidence> {
        let is_free_text = self.is_nameless || self.meaning.head == Sense::Prose;
        let is_common = self.counts.share(found.full_names_in_prose) >= 0.3;
        match () {
            _ if is_free_text && is_common => Some(Medium),
            _ if is_free_text && found.full_names_in_prose > 0 => Some(Low),
            _ if is_common && !self.meaning.owner.is_impersonal() => Some(Low),
            _ => None,
        }
    }
}

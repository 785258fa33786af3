//! What a field's path says of its values, and of whose they are.

use super::value::is_listed;
use super::vocabulary::{Claim, Holds, Sense};
use super::words::Words;
use crate::person::lexicon::{Column, Key};

/// Names further out than this say nothing of a value.
const MAX_SEGMENTS: usize = 6;
const LONGEST_HEADING: usize = 64;

/// What a field describes: the `customer` of `customer.name` and of `customer_name`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Person,
    /// `client`, `agent`: as often a program.
    PersonOrProgram,
    Address,
    Organisation,
    Thing,
    /// A word that is not in the vocabulary.
    Unknown,
    Unnamed,
}

impl Owner {
    fn of(sense: Sense) -> Option<Self> {
        Some(match sense {
            Sense::Claims(claim) => match claim.holds {
                Holds::Party if !claim.is_plain => Self::PersonOrProgram,
                Holds::Party | Holds::PersonName | Holds::Name => Self::Person,
                Holds::Address | Holds::Street => Self::Address,
                Holds::Card | Holds::Email | Holds::BankAccount | Holds::Username => Self::Unnamed,
                _ => Self::Thing,
            },
            Sense::Organisation => Self::Organisation,
            Sense::Place | Sense::Thing => Self::Thing,
            Sense::Unknown | Sense::About | Sense::Prose | Sense::Description => Self::Unknown,
            Sense::Id | Sense::Number | Sense::Time | Sense::Filler => return None,
        })
    }

    pub fn of_last(senses: &[Sense]) -> Option<Self> {
        senses.iter().rev().find_map(|&sense| Self::of(sense))
    }

    pub fn is_impersonal(self) -> bool {
        matches!(self, Self::Organisation | Self::Thing)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Meaning {
    pub claim: Option<Claim>,
    pub owner: Owner,
    /// The field's own name says whose it is, so it tells nothing of its siblings: `author_email`.
    pub names_its_owner: bool,
    /// The last word that adds something.
    pub head: Sense,
    /// Some word of the path is a person's role.
    pub mentions_person: bool,
}

impl Meaning {
    pub fn of(path: &str) -> Self {
        Self::of_wrapped(path).unwrap_or_else(|| Self::of_words(path))
    }

    /// Of the entries of a map, which are what the map is named after: `passwords.*`.
    pub fn of_entries(map: &str) -> Self {
        let meaning = Self::of(map);
        match meaning.names_one_kind() {
            true => meaning,
            false => Self::of(""),
        }
    }

    /// `zip.long` and `zip.before` hold a postcode, though `address.long` is a longitude.
    fn of_wrapped(path: &str) -> Option<Self> {
        let (parent, leaf) = path.rsplit_once('.')?;
        is_listed("wrapper", Words::of(leaf).letters()).then_some(())?;
        let is_a_place = |it: &Self| matches!(it.holds(), Some(Holds::Address | Holds::Position));
        // An email's content is no address.
        let is_a_message = |it: &Self| it.holds() == Some(Holds::Email);
        Some(Self::of_words(parent))
            .filter(|it| it.names_one_kind() && !is_a_place(it) && !is_a_message(it))
    }

    /// Its claim, unless that is only `name` or `customer`, which may hold several kinds.
    pub fn specific_claim(&self) -> Option<Claim> {
        (self.claim).filter(|it| !matches!(it.holds, Holds::Name | Holds::Party))
    }

    fn names_one_kind(&self) -> bool {
        self.specific_claim().is_some_and(|it| it.is_plain)
    }

    fn of_words(path: &str) -> Self {
        let mut segments = segments_backwards(path).take(MAX_SEGMENTS).map(senses_of);
        let mut phrase = segments.next().unwrap_or_default();
        if matches!(phrase[..], [Sense::Id | Sense::Number])
            && let Some(sense) = nested_number(path)
        {
            segments.next();
            phrase = vec![sense];
        }
        // `value`, `number` and `date` take their meaning from what they are inside.
        while Owner::of_last(&phrase).is_none()
            && let Some(parent) = segments.next()
        {
            phrase.splice(..0, parent);
        }
        let mut outer: Vec<Sense> = Vec::new();
        segments.for_each(|segment| drop(outer.splice(..0, segment)));
        let parent = (outer.iter().copied()).rfind(|&sense| Owner::of(sense).is_some());

        let found = claim_in(&phrase);
        let (before, after) = phrase.split_at(found.map_or(phrase.len(), |(at, _)| at));
        let qualifies =
            |sense: &&Sense| !matches!(sense.holds(), Some(Holds::Name | Holds::PersonName));
        let named_owner = (before.iter().rev().chain(after.iter().skip(1)))
            .filter(qualifies)
            .chain(after.first().filter(|it| it.holds() == Some(Holds::Party)))
            .find_map(|&sense| Owner::of(sense));
        let is_role = |sense: &Sense| sense.holds() == Some(Holds::Party);
        Self {
            claim: match found {
                Some((at, claim)) => qualify(claim, &phrase, at, parent),
                None => inherited(&phrase, parent),
            },
            owner: (named_owner.or(parent.and_then(Owner::of))).unwrap_or(Owner::Unnamed),
            names_its_owner: named_owner.is_some_and(|it| it != Owner::Unknown),
            head: (phrase.iter().copied())
                .rfind(|&it| it != Sense::Filler)
                .unwrap_or(Sense::Unknown),
            mentions_person: phrase.iter().chain(&outer).any(is_role),
        }
    }

    pub fn holds(&self) -> Option<Holds> {
        self.claim.map(|claim| claim.holds)
    }
}

/// `device.id` and `account.number` say what `device_id` and `account_number` do.
fn nested_number(path: &str) -> Option<Sense> {
    let mut segments = segments_backwards(path).map(Words::of);
    let (leaf, parent) = (segments.next()?, segments.next()?);
    let sense = Sense::of(&[parent.letters(), leaf.letters()].concat())?;
    let holds = sense.holds()?;
    matches!(
        holds,
        Holds::DeviceId | Holds::GovernmentId | Holds::BankAccount
    )
    .then_some(sense)
}

/// A heading's dots and brackets need not be a path's: `D.O.B.`, `Born (dd.mm.yyyy)`.
fn segments_backwards(path: &str) -> impl Iterator<Item = &str> {
    let path = match path.rsplit_once('(') {
        Some((heading, note)) if note.ends_with(')') && !heading.is_empty() => heading,
        _ => path,
    };
    let mut rest = Some(path.trim_end_matches(['.', '\\', ' ']));
    std::iter::from_fn(move || {
        let path = rest?;
        let initials = path
            .rsplit('.')
            .take_while(|it| it.trim_end_matches('\\').len() == 1)
            .count();
        let (start, segment) = match path.rmatch_indices('.').nth(initials.max(1) - 1) {
            Some((dot, _)) => (Some(&path[..dot]), &path[dot + 1..]),
            None => (None, path),
        };
        rest = start;
        Some(segment)
    })
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('.').unwrap_or_default().0
}

pub(super) fn senses_of(name: &str) -> Vec<Sense> {
    let mut senses = Vec::new();
    Words::of(name).add_senses(&mut senses);
    senses
}

/// The word that says most, and its place. Of equals, English puts the head last.
fn claim_in(phrase: &[Sense]) -> Option<(usize, Claim)> {
    use Holds::*;
    let has_name = phrase.iter().any(|sense| sense.holds() == Some(Name));
    let rank = |claim: Claim| match (claim.holds, claim.is_plain) {
        (Party, _) => 1,
        // `last_login`, `line_name`
        (PersonName | Street | HouseNumber | Position, false) => 2,
        // `card_name`, `secret_name`
        (
            GovernmentId | Email | Phone | Card | Token | Password | DeviceId | BankAccount
            | Position,
            _,
        ) if has_name => 2,
        (Address, _) => 3,
        (Name, _) => 4,
        (_, false) => 5,
        (_, true) => 6,
    };
    let claims = phrase
        .iter()
        .enumerate()
        .filter_map(|(at, sense)| match sense {
            Sense::Claims(claim) => Some((at, *claim)),
            _ => None,
        });
    claims.max_by_key(|&(_, claim)| rank(claim))
}

/// An unknown word inside `birth` or `phone` may be another form of it, if its values look so.
fn inherited(phrase: &[Sense], parent: Option<Sense>) -> Option<Claim> {
    use Holds::*;
    if let Sense::Claims(claim) = parent?
        && matches!(claim.holds, Sex | Sensitive | Health)
        && phrase.contains(&Sense::Description)
    {
        return Some(claim);
    }
    // `address.unit`
    let is_in_an_address = parent?.holds() == Some(Address);
    let is_unknown = phrase.iter().all(|it| {
        matches!(it, Sense::Unknown | Sense::Filler) || *it == Sense::About && is_in_an_address
    });
    let holds = match parent?.holds().filter(|_| is_unknown)? {
        Name => PersonName,
        // `login.sha256`
        Username | Password => Token,
        holds @ (BirthDate | Address | Phone | Sex) => holds,
        _ => return None,
    };
    Some(Claim {
        holds,
        is_plain: false,
    })
}

/// The other words may confirm a claim, cast doubt on it or cancel it.
fn qualify(mut claim: Claim, phrase: &[Sense], at: usize, parent: Option<Sense>) -> Option<Claim> {
    use Holds::*;
    let around = |holds: Holds| {
        phrase
            .iter()
            .chain(&parent)
            .any(|it| it.holds() == Some(holds))
    };
    let is_numbered = phrase.last() == Some(&Sense::Number);
    // `medication.name`
    if let (Name, [_], Some(Sense::Claims(outer))) = (claim.holds, phrase, parent)
        && outer.holds == Health
    {
        return Some(outer);
    }
    match claim.holds {
        Name if parent
            == Some(Sense::Claims(Claim {
                holds: Street,
                is_plain: true,
            })) =>
        {
            claim.holds = Street
        }
        Name if phrase.len() == 2 && around(PersonName) => claim.holds = PersonName,
        HouseNumber if around(Name) => claim.holds = Street,
        Street | Address if is_numbered => claim.holds = HouseNumber,
        PersonName if around(Name) => claim.is_plain = true,
        Street | HouseNumber if around(Address) => claim.is_plain = true,
        Postcode if around(Address) => claim.is_plain = true,
        Coordinate if around(Position) => claim.is_plain = true,
        // `phone.nationalNumber`
        GovernmentId if parent.and_then(Sense::holds) == Some(Phone) => claim.holds = Phone,
        Card if is_numbered => claim.is_plain = true,
        BankAccount
            if parent == Some(Sense::Organisation)
                || parent.and_then(Sense::holds) == Some(BankAccount) =>
        {
            claim.is_plain = true
        }
        _ => {}
    }
    if phrase[..at]
        .iter()
        .any(|it| matches!(it, Sense::About | Sense::Id))
    {
        claim.is_plain &= matches!(
            claim.holds,
            Health | Sex | Sensitive | GovernmentId | Name | Party
        );
    }
    let is_elsewhere = matches!(parent, Some(Sense::Place | Sense::Organisation));
    if matches!(claim.holds, Coordinate | Position) && is_elsewhere {
        return None;
    }
    for &sense in &phrase[at + 1..] {
        match (sense, claim.holds) {
            (Sense::Id, GovernmentId) if !claim.is_plain => return None,
            (Sense::Time, BirthDate) | (Sense::Id, GovernmentId | UsSsn | DeviceId | Email) => {}
            // A code for a sex is a sex.
            (Sense::Id, Sex | Sensitive) => {}
            // `hiv_status`
            (Sense::About, Health) if claim.is_plain => {}
            (Sense::About | Sense::Id | Sense::Time, _) => return None,
            (Sense::Filler, _) => {}
            (Sense::Number, Party) => return None,
            (Sense::Number, _) => {}
            (Sense::Description, Sex | Sensitive | Health) => {}
            (Sense::Claims(other), _) if matches!(other.holds, Party | Name | Address) => {}
            (Sense::Claims(other), _) if other.holds.detector() == claim.holds.detector() => {}
            (_, Party) => return None,
            _ => claim.is_plain = false,
        }
    }
    Some(claim)
}

/// Whether a key is only words of the vocabulary, and names personal data: `Date of Birth`, `prénom`.
/// Such a key is a field's name and no data.
pub fn names_personal_data(key: &[u8]) -> bool {
    let is_plain_text = |key: &&str| {
        let digits = key.bytes().filter(u8::is_ascii_digit).count();
        let is_allowed = |c: char| c.is_alphanumeric() || " ._-'’/#:()".contains(c);
        key.trim() == *key && digits <= 1 && key.chars().all(is_allowed)
    };
    let Some(key) = (key.len() <= LONGEST_HEADING)
        .then(|| str::from_utf8(key).ok())
        .flatten()
        .filter(is_plain_text)
    else {
        return false;
    };
    let senses = senses_of(key);
    let has = |holds: Holds| senses.iter().any(|it| it.holds() == Some(holds));
    let names_a_kind = |it: &Sense| matches!(it, Sense::Claims(claim) if claim.is_plain && claim.holds != Holds::Party);
    // `Main Street` and `Diabetes` may well be data.
    let may_be_data =
        has(Holds::Health) || has(Holds::Street) && senses.iter().any(|it| it.holds().is_none());
    senses.iter().any(names_a_kind)
        && !may_be_data
        && !senses.contains(&Sense::Unknown)
        && (key.ends_with('.') || Words::of(key).iter().all(|word| word.len() > 1))
}

/// Whether a capitalised word that somebody is called is far more often a heading: `Gender`, `Price`.
pub fn is_usual_heading(word: &[u8]) -> bool {
    let entry = Key::of(str::from_utf8(word).unwrap_or_default()).look_up();
    let is_everyday = entry.get(Column::CommonWord) >= 3 && entry.get(Column::Surname) <= 3;
    match Sense::of(&word.to_ascii_lowercase()) {
        Some(_) => entry.get(Column::FirstName) <= 4,
        None => is_everyday && entry.get(Column::FirstName) <= 1,
    }
}

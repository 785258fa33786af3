//! What the words of a field's name mean, in the common European languages.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::Detector;

/// What a name says that its values are. Finer than [`Detector`], since the values differ in form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holds {
    PersonName,
    /// Anything's name.
    Name,
    /// `author`, `created_by`: somebody's name, login or ID.
    Party,
    Email,
    Phone,
    IpAddress,
    Card,
    Iban,
    UsSsn,
    Street,
    HouseNumber,
    /// Of a house, a mailbox, a host or a wallet.
    Address,
    Postcode,
    BirthDate,
    /// One of the two.
    Coordinate,
    Position,
    Username,
    Password,
    CardCode,
    Token,
    GovernmentId,
    BankAccount,
    DeviceId,
    Sex,
    Sensitive,
    Health,
}

impl Holds {
    pub fn detector(self) -> Detector {
        match self {
            Self::PersonName | Self::Name | Self::Party => Detector::Person,
            Self::Email => Detector::Email,
            Self::Phone => Detector::Phone,
            Self::IpAddress => Detector::IpAddress,
            Self::Card => Detector::CreditCard,
            Self::Iban => Detector::Iban,
            Self::UsSsn => Detector::UsSsn,
            Self::Street | Self::HouseNumber | Self::Address => Detector::StreetAddress,
            Self::Postcode => Detector::Postcode,
            Self::BirthDate => Detector::BirthDate,
            Self::Coordinate | Self::Position => Detector::Coordinates,
            Self::Username => Detector::Username,
            Self::Password | Self::CardCode | Self::Token => Detector::Secret,
            Self::GovernmentId => Detector::GovernmentId,
            Self::BankAccount => Detector::BankAccount,
            Self::DeviceId => Detector::DeviceId,
            Self::Sex | Self::Sensitive | Self::Health => Detector::Sensitive,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub holds: Holds,
    /// The name seldom means anything else.
    pub is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sense {
    Claims(Claim),
    Organisation,
    Place,
    Thing,
    /// `id`, `key`: it points to a row.
    Id,
    Number,
    /// `type`, `verified`: it tells of the value, and is not the value.
    About,
    Time,
    /// Adds nothing: `home`, `value`.
    Filler,
    /// `note`: people write anything there.
    Prose,
    Description,
    Unknown,
}

impl Sense {
    pub fn holds(self) -> Option<Holds> {
        match self {
            Self::Claims(claim) => Some(claim.holds),
            _ => None,
        }
    }

    fn of_heading(heading: &str) -> Self {
        let holds = match heading.trim_end_matches('?') {
            "person-name" => Holds::PersonName,
            "name" => Holds::Name,
            "party" => Holds::Party,
            "email" => Holds::Email,
            "phone" => Holds::Phone,
            "ip-address" => Holds::IpAddress,
            "card" => Holds::Card,
            "iban" => Holds::Iban,
            "us-ssn" => Holds::UsSsn,
            "street" => Holds::Street,
            "house-number" => Holds::HouseNumber,
            "address" => Holds::Address,
            "postcode" => Holds::Postcode,
            "birth-date" => Holds::BirthDate,
            "coordinate" => Holds::Coordinate,
            "position" => Holds::Position,
            "username" => Holds::Username,
            "password" => Holds::Password,
            "card-code" => Holds::CardCode,
            "token" => Holds::Token,
            "government-id" => Holds::GovernmentId,
            "bank-account" => Holds::BankAccount,
            "device-id" => Holds::DeviceId,
            "sex" => Holds::Sex,
            "sensitive" => Holds::Sensitive,
            "health" => Holds::Health,
            "organisation" => return Self::Organisation,
            "place" => return Self::Place,
            "thing" => return Self::Thing,
            "id" => return Self::Id,
            "number" => return Self::Number,
            "about" => return Self::About,
            "time" => return Self::Time,
            "filler" => return Self::Filler,
            "prose" => return Self::Prose,
            "description" => return Self::Description,
            _ => return Self::Unknown,
        };
        let is_plain = !heading.ends_with('?');
        Self::Claims(Claim { holds, is_plain })
    }

    /// Also finds plurals, the forms within a German compound, and Slavic cases.
    pub fn of(word: &[u8]) -> Option<Self> {
        static WORDS: LazyLock<HashMap<&[u8], Sense>> = LazyLock::new(|| {
            let words = listed(include_str!("vocabulary.txt"));
            (words.map(|(heading, word)| (word.as_bytes(), Sense::of_heading(heading)))).collect()
        });
        let stem = |ending: &[u8], shortest: usize| {
            WORDS.get(
                word.strip_suffix(ending)
                    .filter(|it| it.len() >= shortest)?,
            )
        };
        (WORDS.get(word))
            .or_else(|| stem(b"s", 2))
            .or_else(|| stem(b"es", 5))
            .or_else(|| stem(b"n", 5))
            .or_else(|| stem(b"en", 5))
            .or_else(|| {
                [b"a", b"e", b"i", b"u"]
                    .into_iter()
                    .find_map(|it| stem(it, 6))
            })
            .copied()
    }
}

/// Each word of a list, with the `[heading]` that it stands under.
pub(super) fn listed(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut heading = "";
    let lines = list.lines().filter(|line| !line.starts_with('#'));
    lines
        .flat_map(str::split_whitespace)
        .filter_map(move |word| {
            match word.strip_prefix('[') {
                Some(rest) => heading = rest.trim_end_matches(']'),
                None => return Some((heading, word)),
            }
            None
        })
}

//! What a path shows of its record beyond the vocabulary: a patient, an animal, a server.

use super::value::is_listed;
use super::vocabulary::{Holds, Sense};
use super::words::Words;

#[derive(Clone, Copy, Default)]
pub(super) struct Hints {
    /// The field shows that its record is about a patient.
    pub shows_a_patient: bool,
    /// In such a record it says what was found or done, which is health data whatever its words are.
    pub is_finding: bool,
    /// It is within `vitals`, `medications` or the like.
    pub is_in_a_clinical_section: bool,
    /// FHIR's list of a person's record, passport and insurance numbers.
    pub is_identifier_list: bool,
    pub shows_no_human: bool,
    pub is_of_a_server: bool,
    /// `client_ip`, `remote_addr`.
    pub is_a_visitor_s: bool,
    /// An age or a salary: no kind of its own, but a sign of a person.
    pub is_a_person_s_trait: bool,
    pub tracks_a_device: bool,
    /// `to`, `from_number`.
    pub may_be_dialled: bool,
    pub is_a_contact: bool,
    /// `user`, `created_by`.
    pub may_be_a_login: bool,
    /// A mail's ID, which is written like an address.
    pub is_message_id: bool,
    /// FHIR's `resourceType`.
    pub is_resource_type: bool,
    /// An airport's code or a town's population.
    pub shows_a_landmark: bool,
    pub shows_a_network: bool,
    /// `handle`: as often a product's or a page's as a person's.
    pub may_be_a_slug: bool,
    /// `password_hash`, `login_with_password`: not the secret as it was typed.
    pub is_derived: bool,
    /// `contact.profile.name`
    pub is_in_a_person_s_profile: bool,
}

impl Hints {
    pub fn of(path: &str) -> Self {
        let segments: Vec<_> = path.rsplit('.').take(6).map(Words::of).collect();
        let has = |list, nearest| segments.iter().take(nearest).any(|it| has_word(list, it));
        let last_word = segments.first().and_then(|it| it.iter().next_back());
        let ends_with = |list| last_word.is_some_and(|it| is_listed(list, it));
        let names: Vec<_> = segments.iter().map(Words::letters).collect();
        let is_finding = match names[..] {
            [b"code" | b"display", b"coding", concept, ..]
            | [b"text" | b"display", concept, ..] => is_listed("finding", concept),
            [b"value", b"valuequantity", ..] | [b"valuestring"] => true,
            // A bare `code` inside something else is a unit's or a status's.
            [name] => is_listed("finding", name),
            _ => false,
        };
        Self {
            shows_a_patient: has("clinical", usize::MAX),
            is_finding: is_finding && !names.contains(&&b"extension"[..]),
            is_in_a_clinical_section: !has("bookkeeping", usize::MAX)
                && segments.iter().skip(1).any(|it| {
                    has_word("clinical-section", it) || is_listed("clinical-section", it.letters())
                }),
            is_identifier_list: matches!(
                names[..],
                [b"value", b"identifier"] | [b"value", b"identifier", b"resource", ..]
            ),
            shows_no_human: has("not-human", 1),
            is_a_person_s_trait: has("trait", 1),
            may_be_dialled: segments
                .first()
                .is_some_and(|it| it.iter().all(|word| is_listed("dialled", word))),
            may_be_a_login: ends_with("login"),
            is_a_contact: ends_with("contact"),
            tracks_a_device: has("tracking", usize::MAX) && !has("weather", usize::MAX),
            is_resource_type: names.first().is_some_and(|it| it == b"resourcetype"),
            shows_a_landmark: has("landmark", 1),
            shows_a_network: has("network", 1),
            is_in_a_person_s_profile: matches!(
                names[..],
                [b"name", b"profile" | b"personal", owner, ..]
                    if Sense::of(owner).and_then(Sense::holds) == Some(Holds::Party)
            ),
            is_derived: has("derived", 2),
            may_be_a_slug: last_word == Some(b"handle"),
            is_message_id: names.first().is_some_and(|it| it.ends_with(b"messageid")),
            is_a_visitor_s: has("visitor", 2),
            is_of_a_server: has("server", 1) || has("server", 2) && !has("visitor", 1),
        }
    }
}

pub(super) fn is_listed_or_its_plural(list: &str, word: &[u8]) -> bool {
    is_listed(list, word)
        || word
            .strip_suffix(b"s")
            .is_some_and(|it| is_listed(list, it))
}

pub(super) fn has_word(list: &str, name: &Words) -> bool {
    name.iter().any(|word| is_listed_or_its_plural(list, word))
}

//! What a sidecar or monitor understands beyond the first release, which declares nothing.

use topicveil_rules::Framing;

/// Lists the caller's features, with commas between them. It is sent with every request.
pub const FEATURES_HEADER: &str = "topicveil-features";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feature {
    StreamsApplications,
    Quarantine,
    /// Tags that a registry keeps beside a schema.
    RegistryTags,
    GlueFraming,
    /// The framings that name Apicurio's kind of ID.
    ApicurioIds,
    /// `subject` and `standIn`, and the envelopes that they write.
    EnvelopeV2,
    /// `pseudonymize`, and a mask's `date`.
    Pseudonyms,
    /// `workload.user` and `workload.groups` in a condition.
    UserConditions,
    /// The detectors from `street-address` to `sensitive`.
    MoreDetectors,
}

impl Feature {
    pub const ALL: &[Self] = &[
        Self::StreamsApplications,
        Self::Quarantine,
        Self::RegistryTags,
        Self::GlueFraming,
        Self::ApicurioIds,
        Self::EnvelopeV2,
        Self::Pseudonyms,
        Self::UserConditions,
        Self::MoreDetectors,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::StreamsApplications => "streams-applications",
            Self::Quarantine => "quarantine",
            Self::RegistryTags => "registry-tags",
            Self::GlueFraming => "glue-framing",
            Self::ApicurioIds => "apicurio-ids",
            Self::EnvelopeV2 => "envelope-v2",
            Self::Pseudonyms => "pseudonyms",
            Self::UserConditions => "user-conditions",
            Self::MoreDetectors => "more-detectors",
        }
    }

    /// `None` for a framing that every release reads.
    pub fn of_framing(framing: Framing) -> Option<Self> {
        match framing {
            Framing::Confluent | Framing::Apicurio2 | Framing::Apicurio3 => None,
            Framing::ApicurioContentId | Framing::ApicurioGlobalId => Some(Self::ApicurioIds),
            Framing::Glue => Some(Self::GlueFraming),
        }
    }
}

/// A set of features. The default is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Features(u32);

impl Features {
    /// Those of this release.
    pub fn all() -> Self {
        Feature::ALL.iter().copied().collect()
    }

    /// Ignores the names that only a later release knows.
    pub fn from_header(header: Option<&str>) -> Self {
        let names = header.unwrap_or_default().split(',');
        let known = |name: &str| Feature::ALL.iter().find(|it| it.name() == name.trim());
        names.filter_map(known).copied().collect()
    }

    pub fn to_header(self) -> String {
        self.iter().map(Feature::name).collect::<Vec<_>>().join(",")
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 & (1 << feature as u32) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.iter().copied().filter(move |it| self.has(*it))
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        let bits = features.into_iter().map(|it| 1u32 << it as u32);
        Self(bits.fold(0, |all, bit| all | bit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_declares_the_features_that_it_names_and_no_other() {
        let header = Features::all().to_header();
        assert_eq!(Features::from_header(Some(&header)), Features::all());
        assert_eq!(Features::from_header(None).iter().count(), 0);
        let later = Features::from_header(Some("teleport, quarantine"));
        assert_eq!(later.iter().collect::<Vec<_>>(), [Feature::Quarantine]);
    }
}

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! detectors {
    ($($variant:ident => $name:literal,)*) => {
        /// A kind of PII that can be found inside a value.
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
        )]
        pub enum Detector {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Detector {
            pub const ALL: &[Detector] = &[$(Self::$variant,)*];

            /// The name that rules, events and masks use.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

detectors! {
    CreditCard => "credit-card",
    Iban => "iban",
    UsSsn => "us-ssn",
    Email => "email",
    Phone => "phone",
    IpAddress => "ip-address",
    Person => "person",
    UkNino => "uk-nino",
    UkNhs => "uk-nhs",
    CaSin => "ca-sin",
    BrCpf => "br-cpf",
    InAadhaar => "in-aadhaar",
    EsDni => "es-dni",
    StreetAddress => "street-address",
    Postcode => "postcode",
    BirthDate => "birth-date",
    Coordinates => "coordinates",
    Username => "username",
    Secret => "secret",
    GovernmentId => "government-id",
    BankAccount => "bank-account",
    DeviceId => "device-id",
    Sensitive => "sensitive",
}

impl Detector {
    /// Those that run when a rule names none.
    pub const DEFAULT: &[Detector] = Self::ALL.split_at(7).0;

    /// Those that every release knows. None matches by a field's name alone.
    pub const ORIGINAL: &[Detector] = Self::ALL.split_at(Self::EsDni as usize + 1).0;

    pub fn is_original(self) -> bool {
        self <= Self::EsDni
    }

    /// The kind whose default mask this is, as `[secret]`.
    pub fn of_mask(text: &[u8]) -> Option<Self> {
        let name = text.strip_prefix(b"[")?.strip_suffix(b"]")?;
        (Self::ALL.iter().copied()).find(|it| it.name().as_bytes() == name)
    }
}

impl std::fmt::Display for Detector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.name())
    }
}

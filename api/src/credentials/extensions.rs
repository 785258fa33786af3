//! The SASL extensions that go with an OAUTHBEARER token (RFC 7628).

use super::{CredentialsError, SecretData};

const MAX_BYTES: usize = 4096;

/// Names and values, checked so that none can be taken for another field of the message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extensions(Vec<(String, String)>);

impl Extensions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn parse(data: &SecretData) -> Result<Self, CredentialsError> {
        let text = data.text("extensions").unwrap_or_default();
        let invalid = || {
            CredentialsError(format!(
                "`extensions` must be like logicalCluster=lkc-1,identityPoolId=pool-1: names of letters, \
                 each once and none `auth`, values of printable ASCII, and {MAX_BYTES} bytes at most"
            ))
        };
        if text.len() > MAX_BYTES {
            return Err(invalid());
        }
        let mut pairs: Vec<(String, String)> = Vec::new();
        let parts = text.split([',', '\n']).map(str::trim);
        for part in parts.filter(|part| !part.is_empty()) {
            match part.split_once('=') {
                Some((name, value)) => pairs.push((name.trim().into(), value.trim().into())),
                // Confluent takes a list of pools as one value.
                None => pairs.last_mut().ok_or_else(invalid)?.1 += &format!(",{part}"),
            }
        }
        let mut checked: Vec<(String, String)> = Vec::new();
        for (name, value) in pairs {
            let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
            let value = unquoted('"').or(unquoted('\'')).unwrap_or(&value);
            let is_name = name != "auth" && is_made_of(&name, |it| it.is_ascii_alphabetic());
            let is_value = is_made_of(value, |it| (b' '..=b'~').contains(&it));
            if !is_name || !is_value || checked.iter().any(|(other, _)| *other == name) {
                return Err(invalid());
            }
            checked.push((name, value.into()));
        }
        Ok(Self(checked))
    }

    /// The one message of an OAUTHBEARER login.
    pub(super) fn message_with(&self, token: &str) -> Result<String, CredentialsError> {
        if !is_made_of(token, |it| it.is_ascii_graphic()) {
            return Err(CredentialsError(
                "the OAuth token must be one word of printable ASCII, with no `Bearer` before it"
                    .into(),
            ));
        }
        let pairs = self
            .0
            .iter()
            .map(|(name, value)| format!("{name}={value}\x01"));
        let pairs: String = pairs.collect();
        Ok(format!("n,,\x01auth=Bearer {token}\x01{pairs}\x01"))
    }
}

fn is_made_of(text: &str, is_allowed: impl Fn(u8) -> bool) -> bool {
    !text.is_empty() && text.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Extensions, CredentialsError> {
        Extensions::parse(&[("extensions".into(), text.into())].into_iter().collect())
    }

    #[test]
    fn extensions_are_parted_by_commas_or_lines_and_a_value_may_be_a_list() {
        for text in ["a=1,pools=p,q", " a = '1'\r\npools=\"p, q\",\r\n"] {
            let message = parse(text).unwrap().message_with("t").unwrap();
            assert_eq!(message, "n,,\x01auth=Bearer t\x01a=1\x01pools=p,q\x01\x01");
        }
    }

    #[test]
    fn no_extension_or_token_can_add_a_field_to_the_message() {
        let long = format!("a={}", "x".repeat(MAX_BYTES));
        for text in [
            "auth=x",
            "a=1\x01auth=x",
            "a_b=1",
            "=1",
            "a=",
            "a",
            "a=1,a=2",
            &long,
        ] {
            assert!(parse(text).is_err(), "{text:?}");
        }
        assert!(Extensions::default().message_with("t\x01a=1").is_err());
    }
}

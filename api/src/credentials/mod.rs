//! The one model of broker credentials, read from the keys of a Secret.

mod authenticator;
mod extensions;
mod kept;
mod kerberos;
mod msk;
mod oauth;
mod scram;
mod secret;
mod tls;

use std::path::Path;

pub use authenticator::{Authenticator, Conversation};
pub use extensions::Extensions;
pub use kerberos::Kerberos;
pub use msk::MskIam;
pub use oauth::{OAuth, OAuthToken};
pub use secret::{Hidden, SecretData};
pub use tls::{broker_tls, connect_tls};

use crate::ControlError;

const MECHANISMS: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, GSSAPI or AWS_MSK_IAM";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CredentialsError(String);

impl From<CredentialsError> for ControlError {
    fn from(error: CredentialsError) -> Self {
        Self::Invalid(error.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    /// The client certificate, for mTLS.
    pub identity: Option<Identity>,
    pub login: Option<Login>,
    /// Empty unless the login is [`Login::OAuthBearer`].
    pub extensions: Extensions,
    /// What a sidecar serves to an application that keeps TLS.
    pub listener: Option<Identity>,
}

/// A certificate chain and its private key, as PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificate: String,
    pub key: Hidden,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Login {
    Plain {
        username: String,
        password: Hidden,
    },
    Scram {
        hash: ScramHash,
        username: String,
        password: Hidden,
    },
    OAuthBearer(OAuth),
    MskIam(MskIam),
    Kerberos(Kerberos),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScramHash {
    Sha256,
    Sha512,
}

impl Credentials {
    /// Reads a mounted Secret. Call it for each new connection, and rotation needs no restart.
    pub fn from_folder(folder: &Path) -> Result<Self, CredentialsError> {
        Self::parse(&SecretData::from_folder(folder)?)
            .map_err(|error| CredentialsError(format!("{}: {error}", folder.display())))
    }

    pub fn parse(data: &SecretData) -> Result<Self, CredentialsError> {
        // Strimzi says `user`, cert-manager and kubectl say `tls`. Their `ca.crt` signed the
        // client, and is no reason to trust a broker.
        let login = Login::parse(data)?;
        let credentials = Self {
            identity: Identity::parse(data, "user")?.or(Identity::parse(data, "tls")?),
            extensions: match login {
                Some(Login::OAuthBearer(_)) => Extensions::parse(data)?,
                _ => Extensions::default(),
            },
            login,
            listener: Identity::parse(data, "listener")?,
        };
        if credentials == Self::default() && kerberos::find_keytab(data).is_ok() {
            return Err(CredentialsError(
                "add `mechanism`: GSSAPI, for a keytab".into(),
            ));
        }
        if credentials == Self::default() && !data.is_empty() {
            return Err(CredentialsError(
                "no credentials found: give `mechanism`, `username` and `password`; or `tls.crt` and `tls.key`; or `token`; or `tokenEndpoint`, `clientId` and `clientSecret`; or a `mechanism` of GSSAPI or AWS_MSK_IAM".into(),
            ));
        }
        Ok(credentials)
    }
}

impl Identity {
    fn parse(data: &SecretData, stem: &str) -> Result<Option<Self>, CredentialsError> {
        let (certificate, key) = (format!("{stem}.crt"), format!("{stem}.key"));
        if data.text(&certificate).is_none() && data.text(&key).is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            certificate: data.required(&certificate)?.into(),
            key: data.required(&key)?.into(),
        }))
    }
}

impl Login {
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain { .. } => "PLAIN",
            Self::Scram {
                hash: ScramHash::Sha256,
                ..
            } => "SCRAM-SHA-256",
            Self::Scram {
                hash: ScramHash::Sha512,
                ..
            } => "SCRAM-SHA-512",
            Self::OAuthBearer(_) | Self::MskIam(_) => "OAUTHBEARER",
            Self::Kerberos(_) => "GSSAPI",
        }
    }

    /// A new token for OAUTHBEARER. `host` is the name of any broker of the cluster.
    pub async fn token(&self, host: &str) -> Result<OAuthToken, ControlError> {
        match self {
            Self::OAuthBearer(oauth) => oauth.token().await,
            Self::MskIam(iam) => iam.token(host).await,
            _ => Err(ControlError::Invalid(
                "the credentials hold no OAuth login".into(),
            )),
        }
    }

    fn parse(data: &SecretData) -> Result<Option<Self>, CredentialsError> {
        let jaas = data.text("sasl.jaas.config").unwrap_or_default();
        let has = |name| data.text(name).is_some();
        let mechanism = match data.text("mechanism") {
            Some(mechanism) => mechanism.trim().to_ascii_uppercase(),
            // The only SCRAM that a Strimzi KafkaUser has.
            None if jaas.contains("ScramLoginModule") => "SCRAM-SHA-512".into(),
            None if has("token") || has("tokenEndpoint") => "OAUTHBEARER".into(),
            // Guessing PLAIN could send a SCRAM password in the clear.
            None if has("username") || has("password") => {
                return Err(CredentialsError(
                    "add `mechanism`: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512".into(),
                ));
            }
            None => return Ok(None),
        };
        let hash = match mechanism.as_str() {
            "OAUTHBEARER" => return OAuth::parse(data).map(Self::OAuthBearer).map(Some),
            "AWS_MSK_IAM" => return MskIam::parse(data).map(Self::MskIam).map(Some),
            "GSSAPI" => return Kerberos::parse(data).map(Self::Kerberos).map(Some),
            "PLAIN" => None,
            "SCRAM-SHA-256" => Some(ScramHash::Sha256),
            "SCRAM-SHA-512" => Some(ScramHash::Sha512),
            _ => {
                return Err(CredentialsError(format!(
                    "`mechanism` must be {MECHANISMS}"
                )));
            }
        };
        let in_jaas = jaas
            .split_once("username=\"")
            .and_then(|(_, rest)| rest.split('"').next());
        let username = data
            .required("username")
            .or_else(|missing| in_jaas.ok_or(missing))?
            .into();
        let password = data.required("password")?.into();
        Ok(Some(match hash {
            Some(hash) => Self::Scram {
                hash,
                username,
                password,
            },
            None => Self::Plain { username, password },
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(entries: &[(&str, &str)]) -> Result<Credentials, CredentialsError> {
        Credentials::parse(
            &entries
                .iter()
                .map(|&(name, text)| (name.into(), text.into()))
                .collect(),
        )
    }

    #[test]
    fn strimzi_user_secrets_work_as_they_are() {
        let jaas = r#"org.apache.kafka.common.security.scram.ScramLoginModule required username="app" password="s3cret";"#;
        let scram = parse(&[("password", "s3cret"), ("sasl.jaas.config", jaas)]).unwrap();
        let expected = Login::Scram {
            hash: ScramHash::Sha512,
            username: "app".into(),
            password: "s3cret".into(),
        };
        assert_eq!(scram.login, Some(expected));

        let mutual = parse(&[
            ("ca.crt", "A"),
            ("user.crt", "C"),
            ("user.key", "K"),
            ("user.password", "p"),
        ])
        .unwrap();
        assert_eq!(
            (mutual.identity.unwrap().key.expose(), mutual.login),
            ("K", None)
        );
    }

    #[test]
    fn the_line_end_that_an_editor_adds_is_no_part_of_a_password() {
        let typed = parse(&[
            ("mechanism", "plain\n"),
            ("username", "app\r\n"),
            ("password", "pw \n"),
        ]);
        assert_eq!(
            typed.unwrap().login,
            Some(Login::Plain {
                username: "app".into(),
                password: "pw ".into()
            })
        );
    }

    #[test]
    fn an_incomplete_secret_names_what_is_missing() {
        for (entries, missing) in [
            (&[("username", "a"), ("password", "b")][..], "`mechanism`"),
            (&[("mechanism", "PLAIN"), ("username", "a")], "`password`"),
            (&[("tls.crt", "C")], "`tls.key`"),
            (
                &[("tokenEndpoint", "https://idp"), ("clientId", "a")],
                "`clientSecret`",
            ),
            (&[("mechanism", "Kerberos")], "GSSAPI"),
            (&[("mechanism", "gssapi\n")], "`keytab`"),
            (
                &[("mechanism", "GSSAPI"), ("keytab", "/etc/shop.keytab")],
                "--from-file",
            ),
            (&[("keytab", "K")], "`mechanism`"),
            (
                &[("mechanism", "aws_msk_iam"), ("accessKeyId", "a")],
                "`secretAccessKey`",
            ),
            (
                &[
                    ("mechanism", "AWS_MSK_IAM"),
                    ("region", "a-b-c.example.com/"),
                ],
                "`region`",
            ),
            (&[("token", "t"), ("extensions", "lkc-1")], "`extensions`"),
            (&[("apiKey", "a")], "no credentials found"),
        ] {
            let message = parse(entries).unwrap_err().to_string();
            assert!(message.contains(missing), "{message}");
        }
    }

    #[test]
    fn secrets_do_not_show_in_debug_output() {
        let credentials = parse(&[
            ("token", "hunter2"),
            ("tls.crt", "C"),
            ("tls.key", "hunter2"),
        ])
        .unwrap();
        assert!(!format!("{credentials:?}").contains("hunter2"));
    }
}

//! The client's messages in each SASL mechanism. The caller carries them to the broker.

use tokio::sync::Mutex;

use super::kept::Kept;
use super::kerberos::{Gssapi, Tickets};
use super::scram::{Scram, ServerProof};
use super::{Extensions, Hidden, Login, OAuthToken};
use crate::ControlError;

/// Begins logins to one cluster, and keeps tokens and tickets while the login stays the same.
#[derive(Default)]
pub struct Authenticator(Mutex<Issued>);

#[derive(Default)]
struct Issued {
    login: Option<Login>,
    token: Kept<Hidden>,
    tickets: Tickets,
}

/// The rest of a login, after its first message.
pub struct Conversation(Step);

enum Step {
    ScramChallenge(Scram, Hidden),
    ScramProof(Box<ServerProof>),
    Gssapi(Gssapi),
    BearerVerdict,
    Done,
}

impl Authenticator {
    /// `host` is the broker's own name, to which Kerberos binds a login.
    pub async fn begin(
        &self,
        login: &Login,
        extensions: &Extensions,
        host: &str,
    ) -> Result<(Vec<u8>, Conversation), ControlError> {
        let mut issued = self.0.lock().await;
        if issued.login.as_ref() != Some(login) {
            *issued = Issued {
                login: Some(login.clone()),
                ..Issued::default()
            };
        }
        let (message, step) = match login {
            Login::Plain { username, password } => {
                let message = format!("\0{username}\0{}", password.expose());
                (message.into(), Step::Done)
            }
            Login::Scram {
                hash,
                username,
                password,
            } => {
                let scram = Scram::new(hash, username)?;
                let message = scram.first_message();
                (
                    message.into(),
                    Step::ScramChallenge(scram, password.clone()),
                )
            }
            Login::OAuthBearer(_) | Login::MskIam(_) => {
                let (login, host) = (login.clone(), host.to_owned());
                let ask = async move {
                    let OAuthToken { value, lifetime } = login.token(&host).await?;
                    Ok((value, lifetime))
                };
                let token = issued.token.get(ask).await?;
                let message = extensions.message_with(token.expose())?;
                (message.into(), Step::BearerVerdict)
            }
            Login::Kerberos(kerberos) => {
                let ticket = issued.tickets.for_broker(kerberos, host).await?;
                let (message, gssapi) = Gssapi::begin(&ticket)?;
                (message, Step::Gssapi(gssapi))
            }
        };
        Ok((message, Conversation(step)))
    }

    /// Call it when a broker refuses a login: its key may have changed since its ticket was issued.
    /// It does not wait, since the broker is hanging up; the next refusal has another chance.
    pub fn note_refusal(&self, host: &str) {
        if let Ok(mut issued) = self.0.try_lock() {
            issued.tickets.forget(host);
        }
    }
}

impl Conversation {
    /// The next message or, once the login has succeeded, `None`. [`ControlError::Refused`] holds
    /// the broker's own words.
    pub fn answer(&mut self, challenge: &[u8]) -> Result<Option<Vec<u8>>, ControlError> {
        match std::mem::replace(&mut self.0, Step::Done) {
            Step::ScramChallenge(scram, password) => {
                let (proof, expected) = scram.answer(password.expose(), challenge)?;
                self.0 = Step::ScramProof(Box::new(expected));
                Ok(Some(proof.into()))
            }
            Step::ScramProof(expected) => expected.verify(challenge).map(|()| None),
            Step::Gssapi(gssapi) => {
                let (message, next) = gssapi.answer(challenge)?;
                self.0 = next.map_or(Step::Done, Step::Gssapi);
                Ok(Some(message))
            }
            // This mechanism refuses with a challenge that describes the error.
            Step::BearerVerdict if !challenge.is_empty() => {
                let description = String::from_utf8_lossy(challenge);
                Err(ControlError::Refused(
                    description.chars().take(500).collect(),
                ))
            }
            Step::BearerVerdict | Step::Done => Ok(None),
        }
    }
}

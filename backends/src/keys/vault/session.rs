//! One login to Vault, by a token or Kubernetes auth, which is kept and renewed.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;
use topicveil_api::{ControlError, Hidden, SecretData};
use topicveil_crds::Vault;

use super::server::{Answer, Server};

/// Projected for the audience `vault`, so that it is no use against the API server.
const IDENTITY_FILE: &str = "/var/run/topicveil/vault/token";
/// Otherwise a policy that lacks a path would cost a new token for each call.
const MIN_LOGIN_INTERVAL: Duration = Duration::from_secs(10);
/// The most between renewals, and the pause after Vault has refused one.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);

pub(in crate::keys) struct Session {
    server: Server,
    source: Source,
    token: Mutex<Option<Token>>,
}

enum Source {
    /// Its life is not ours to lengthen.
    User(Hidden),
    Secret(Hidden),
    Kubernetes {
        path: String,
        role: String,
        identity: PathBuf,
    },
}

struct Token {
    value: Hidden,
    got: Instant,
    /// As it was when we got it.
    lease: Duration,
    renew_at: Instant,
}

/// The token goes to the user's own Vault, whatever address a key file names.
pub(in crate::keys) fn login_from_env() -> Result<SecretData, ControlError> {
    let (Ok(address), Ok(token)) = (std::env::var("VAULT_ADDR"), std::env::var("VAULT_TOKEN"))
    else {
        return Err(ControlError::Invalid(
            "the key is wrapped by Vault: set VAULT_ADDR and VAULT_TOKEN".into(),
        ));
    };
    let ca = std::env::var_os("VAULT_CACERT")
        .map(std::fs::read)
        .transpose();
    let ca = ca.map_err(|error| ControlError::Invalid(format!("VAULT_CACERT: {error}")))?;
    let namespace = std::env::var("VAULT_NAMESPACE").ok();
    let entries = [
        ("address", Some(address.into_bytes())),
        ("VAULT_TOKEN", Some(token.into_bytes())),
        ("VAULT_NAMESPACE", namespace.map(String::into_bytes)),
        ("ca.crt", ca),
    ];
    Ok(entries
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect())
}

fn lease_of(answer: &Answer) -> Duration {
    let seconds = answer.body["auth"]["lease_duration"].as_u64();
    Duration::from_secs(seconds.unwrap_or_default())
}

/// Halfway through the lease. A token that never expires has none.
fn renewal(lease: Duration) -> Instant {
    let half = Some(lease / 2).filter(|it| !it.is_zero());
    Instant::now() + half.map_or(MAX_RENEWAL_INTERVAL, |it| it.min(MAX_RENEWAL_INTERVAL))
}

impl Session {
    pub fn new(spec: &Vault, login: &SecretData) -> Result<Self, ControlError> {
        let mount = spec.auth_mount.as_deref().unwrap_or("kubernetes");
        let source = match (login.text("token"), login.text("VAULT_TOKEN")) {
            (Some(token), _) => Source::Secret(token.into()),
            (None, Some(token)) => Source::User(token.into()),
            (None, None) => Source::Kubernetes {
                path: format!("auth/{mount}/login"),
                role: spec.role.as_deref().unwrap_or("topicveil").into(),
                identity: IDENTITY_FILE.into(),
            },
        };
        Ok(Self {
            server: Server::new(spec, login)?,
            source,
            token: Mutex::default(),
        })
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Answer, ControlError> {
        let token = self.token(None).await?;
        let answer = self.server.post(path, Some(&token), body).await?;
        if answer.status != StatusCode::FORBIDDEN {
            return Ok(answer);
        }
        // It may have been revoked.
        match self.token(Some(&token)).await? {
            same if same == token => Ok(answer),
            new => self.server.post(path, Some(&new), body).await,
        }
    }

    /// Callers that wait together share one login.
    async fn token(&self, refused: Option<&Hidden>) -> Result<Hidden, ControlError> {
        let mut held = self.token.lock().await;
        match &self.source {
            Source::User(token) => Ok(token.clone()),
            Source::Secret(value) => {
                let token = held.get_or_insert_with(|| Token {
                    value: value.clone(),
                    got: Instant::now(),
                    lease: Duration::ZERO,
                    renew_at: Instant::now(),
                });
                // One that cannot be renewed may still be good.
                self.renew_if_due(token).await;
                Ok(value.clone())
            }
            Source::Kubernetes {
                path,
                role,
                identity,
            } => {
                held.take_if(|it| {
                    refused == Some(&it.value) && it.got.elapsed() > MIN_LOGIN_INTERVAL
                });
                if let Some(token) = &mut *held
                    && self.renew_if_due(token).await
                {
                    return Ok(token.value.clone());
                }
                *held = None;
                let jwt = std::fs::read_to_string(identity).map_err(|error| {
                    let identity = identity.display();
                    ControlError::Unavailable(format!(
                        "cannot log in to Vault with {identity}: {error}"
                    ))
                })?;
                let request = json!({"role": role, "jwt": jwt.trim()});
                let answer = self.server.post(path, None, &request).await?;
                let token = held.insert(Token {
                    value: answer.text("/auth/client_token")?,
                    got: Instant::now(),
                    lease: lease_of(&answer),
                    renew_at: renewal(lease_of(&answer)),
                });
                Ok(token.value.clone())
            }
        }
    }

    /// False if Vault will not keep it alive, as near its greatest age.
    async fn renew_if_due(&self, token: &mut Token) -> bool {
        if Instant::now() < token.renew_at {
            return true;
        }
        let (path, body) = ("auth/token/renew-self", json!({}));
        let answer = self.server.post(path, Some(&token.value), &body).await;
        // A Vault that is down, sealed or busy has said nothing about the token.
        let Some(answer) = answer.ok().filter(|it| {
            !it.status.is_server_error() && it.status != StatusCode::TOO_MANY_REQUESTS
        }) else {
            return true;
        };
        let lease = lease_of(&answer);
        token.renew_at = renewal(lease);
        answer.status.is_success() && lease >= token.lease / 2
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use warp::Filter;

    use super::*;
    use crate::lock;

    /// Each request's path and token, and the status and lease of the answers still to give.
    #[derive(Default)]
    struct Script {
        asked: Vec<String>,
        answers: Vec<(u16, u64)>,
        logins: usize,
    }

    #[tokio::test]
    async fn one_vault_login_is_renewed_and_replaced_only_when_it_must_be() {
        let script = Arc::new(std::sync::Mutex::new(Script::default()));
        let shared = script.clone();
        let answer = move |path: warp::path::FullPath, token: Option<String>| {
            let mut script = lock(&shared);
            let name = path.as_str().rsplit('/').next().unwrap();
            let token = token.unwrap_or_default().replace("Bearer", "");
            script.asked.push(format!("{name}{token}"));
            script.logins += usize::from(name == "login");
            let (status, lease) = script.answers.remove(0);
            let auth = json!({"client_token": script.logins.to_string(), "lease_duration": lease});
            let body = warp::reply::json(&json!({"auth": auth}));
            warp::reply::with_status(body, StatusCode::from_u16(status).unwrap())
        };
        let route = warp::path::full().and(warp::header::optional("authorization"));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let spec = Vault {
            address: format!("http://{}", listener.local_addr().unwrap()),
            ..Vault::default()
        };
        tokio::spawn(warp::serve(route.map(answer)).incoming(listener).run());
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut session = Session::new(&spec, &SecretData::default()).unwrap();
        if let Source::Kubernetes { identity, .. } = &mut session.source {
            *identity = file.path().into();
        }

        let (ok, forbidden) = ((200, 100), (403, 0));
        type Answers<'a> = &'a [(u16, u64)];
        let steps: [(u64, Answers, &str); 8] = [
            (0, &[ok, ok], "login, use 1"),
            (0, &[forbidden], "use 1"),
            (40, &[ok], "use 1"),
            (20, &[ok, ok], "renew-self 1, use 1"),
            (60, &[(503, 0), ok], "renew-self 1, use 1"),
            (0, &[(200, 30), ok, ok], "renew-self 1, login, use 2"),
            (20, &[forbidden, ok, ok], "use 2, login, use 3"),
            (200, &[forbidden, ok, ok], "renew-self 3, login, use 4"),
        ];
        for (seconds, answers, expected) in steps {
            if let Some(token) = &mut *session.token.lock().await {
                token.got -= Duration::from_secs(seconds);
                token.renew_at -= Duration::from_secs(seconds);
            }
            lock(&script).answers = answers.to_vec();
            session.post("use", &json!({})).await.unwrap();
            assert_eq!(
                std::mem::take(&mut lock(&script).asked).join(", "),
                expected
            );
        }
    }
}

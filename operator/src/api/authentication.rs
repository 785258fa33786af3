use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use topicveil_api::Workload;
use topicveil_rules::pod::{SERVICE_AUDIENCE, TOKEN_AUDIENCE};
use warp::http::StatusCode;

use crate::kubernetes::{Collection, Kind};
use crate::server::Failure;

/// How long the token of a deleted pod may still be accepted.
pub(super) const CACHE_TIME: Duration = Duration::from_secs(60);
const MAX_TOKEN_BYTES: usize = 12 * 1024;
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Whose tokens are taken. Neither kind is good for the other.
pub struct Tokens {
    audience: &'static str,
    admits_people: bool,
    max_cached: usize,
    /// Callers with bad tokens cannot put more load than this on the API server.
    concurrent_reviews: usize,
}

pub const OF_PODS: Tokens = Tokens {
    audience: TOKEN_AUDIENCE,
    admits_people: false,
    max_cached: 50_000,
    concurrent_reviews: 32,
};

/// Those that the data service passes on.
pub const OF_CALLERS: Tokens = Tokens {
    audience: SERVICE_AUDIENCE,
    admits_people: true,
    max_cached: 4096,
    concurrent_reviews: 8,
};

#[derive(Clone)]
pub struct Identity {
    pub workload: Workload,
    pub expires: Timestamp,
}

pub struct Authenticator {
    tokens: Tokens,
    reviews: Collection,
    permits: Semaphore,
    cache: Mutex<Cache>,
}

struct Cache {
    /// By the token's digest, so that no token stays in memory.
    callers: HashMap<Vec<u8>, (Identity, Instant)>,
    swept: Instant,
}

impl Authenticator {
    pub fn new(client: &kube::Client, tokens: Tokens) -> Self {
        Self {
            reviews: Collection::new(client, Kind::TokenReview, None),
            permits: Semaphore::new(tokens.concurrent_reviews),
            cache: Mutex::new(Cache {
                callers: HashMap::new(),
                swept: Instant::now(),
            }),
            tokens,
        }
    }

    fn refused(&self, reason: &str) -> Failure {
        let audience = self.tokens.audience;
        let mut cure =
            format!("send a projected service-account token with the audience {audience}");
        if self.tokens.admits_people {
            cure += ", or the token with which a person logs in to Kubernetes";
        }
        Failure(StatusCode::UNAUTHORIZED, format!("{reason}: {cure}"))
    }

    pub async fn authenticate(&self, token: Option<&str>) -> Result<Identity, Failure> {
        let token = token
            .filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()))
            .ok_or_else(|| self.refused("there is no bearer token"))?;
        let key = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        let cached = self.cache().callers.get(&key).cloned();
        if let Some((caller, reviewed)) = cached
            && reviewed.elapsed() < CACHE_TIME
            && caller.expires > Timestamp::now()
        {
            return Ok(caller);
        }
        // A person's need not be a JWT.
        let expires = expiry(token)
            .or(self.tokens.admits_people.then_some(Timestamp::MAX))
            .ok_or_else(|| self.refused("the token is malformed or never expires"))?;
        if expires <= Timestamp::now() {
            return Err(self.refused("the token has expired"));
        }
        let caller = Identity {
            workload: Box::pin(self.identify(token)).await?,
            expires,
        };
        let mut cache = self.cache();
        if cache.swept.elapsed() > CACHE_TIME {
            cache
                .callers
                .retain(|_, (_, reviewed)| reviewed.elapsed() < CACHE_TIME);
            cache.swept = Instant::now();
        }
        if cache.callers.len() < self.tokens.max_cached {
            cache.callers.insert(key, (caller.clone(), Instant::now()));
        }
        Ok(caller)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn identify(&self, token: &str) -> Result<Workload, Failure> {
        let _permit = tokio::time::timeout(MAX_WAIT, self.permits.acquire())
            .await
            .map_err(|_| Failure::unavailable("too many tokens are waiting for review"))?;
        let audience = self.tokens.audience;
        let status = self.review(token, &[audience]).await?;
        let mut found = workload(&status, audience);
        if found.is_none() && self.tokens.admits_people {
            found = match person(&status) {
                // OIDC and token files vouch only for the API server's own audience.
                None => person(&self.review(token, &[]).await?),
                found => found,
            }
            .transpose()
            .map_err(|problem| self.refused(&problem))?;
        }
        found.ok_or_else(|| {
            self.refused("the API server does not accept the token for this audience")
        })
    }

    async fn review(&self, token: &str, audiences: &[&str]) -> Result<Value, Failure> {
        let spec = json!({"spec": {"token": token, "audiences": audiences}});
        let review = self
            .reviews
            .create(&Kind::TokenReview.object("", spec))
            .await;
        Ok(review.map_err(Failure::unavailable)?.data["status"].take())
    }
}

/// What the token claims. It can only shorten the validity that the review gives it.
fn expiry(token: &str) -> Option<Timestamp> {
    let claims = base64_simd::URL_SAFE_NO_PAD
        .decode_to_vec(token.split('.').nth(1)?)
        .ok()?;
    Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?).ok()
}

/// An authenticator that knows nothing of audiences accepts any token, and names none in return.
fn workload(status: &Value, wanted: &str) -> Option<Workload> {
    let for_us = status["audiences"]
        .as_array()?
        .iter()
        .any(|audience| audience == wanted);
    let user = &status["user"];
    let account = user["username"]
        .as_str()?
        .strip_prefix("system:serviceaccount:")?;
    let (namespace, service_account) = account.split_once(':')?;
    (for_us && status["authenticated"] == true).then(|| Workload {
        pod: user["extra"]["authentication.kubernetes.io/pod-name"][0]
            .as_str()
            .map(str::to_owned),
        ..Workload::account(namespace, service_account)
    })
}

/// `None` for a token that is not accepted, or is a service account's, a node's or the like.
fn person(status: &Value) -> Option<Result<Workload, String>> {
    let user = &status["user"];
    let name = user["username"].as_str()?;
    let groups = Vec::deserialize(&user["groups"]).unwrap_or_default();
    (status["authenticated"] == true && !name.starts_with("system:"))
        .then(|| Workload::person(name, groups))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_account_reviewed_for_our_audience_is_a_workload() {
        let status = |authenticated: bool, audience: &str, user: &str| json!({"authenticated": authenticated, "audiences": [audience], "user": {"username": user}});
        let workload = |status: &Value| workload(status, TOKEN_AUDIENCE);
        let account = "system:serviceaccount:shop:billing";
        assert_eq!(
            workload(&status(true, TOKEN_AUDIENCE, account))
                .unwrap()
                .namespace,
            "shop"
        );
        assert!(workload(&status(false, TOKEN_AUDIENCE, account)).is_none());
        assert!(workload(&status(true, "https://kubernetes.default.svc", account)).is_none());
        assert!(workload(&status(true, TOKEN_AUDIENCE, "shop:billing")).is_none());
        assert!(workload(&status(true, SERVICE_AUDIENCE, account)).is_none());
    }

    #[test]
    fn no_account_of_the_system_is_a_person() {
        let person = |authenticated: bool, user: &str| {
            let user = json!({"username": user, "groups": ["hr"]});
            person(&json!({"authenticated": authenticated, "user": user}))
        };
        assert_eq!(
            person(true, "ann"),
            Some(Workload::person("ann", vec!["hr".into()]))
        );
        assert_eq!(person(false, "ann"), None);
        for name in [
            "system:serviceaccount:shop:billing",
            "system:node:a",
            "system:anonymous",
        ] {
            assert_eq!(person(true, name), None);
        }
    }
}

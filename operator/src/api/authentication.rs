use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use topicveil_api::Workload;
use topicveil_rules::pod::TOKEN_AUDIENCE;
use warp::http::{HeaderMap, StatusCode, header};

use crate::kubernetes::{Collection, Kind};
use crate::server::Failure;

/// How long the token of a deleted pod may still be accepted.
const CACHE_TIME: Duration = Duration::from_secs(60);
const MAX_CACHED: usize = 50_000;
const MAX_TOKEN_BYTES: usize = 8 * 1024;
/// Callers with bad tokens cannot put more load than this on the API server.
const CONCURRENT_REVIEWS: usize = 32;
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Caller {
    pub workload: Workload,
    pub expires: Timestamp,
}

pub struct Authenticator {
    reviews: Collection,
    permits: Semaphore,
    cache: Mutex<Cache>,
}

struct Cache {
    /// By the token's digest, so that no token stays in memory.
    callers: HashMap<Vec<u8>, (Caller, Instant)>,
    swept: Instant,
}

fn refused(reason: &str) -> Failure {
    let cure = format!("send a projected service-account token with the audience {TOKEN_AUDIENCE}");
    Failure(StatusCode::UNAUTHORIZED, format!("{reason}: {cure}"))
}

impl Authenticator {
    pub fn new(client: &kube::Client) -> Self {
        Self {
            reviews: Collection::new(client, Kind::TokenReview, None),
            permits: Semaphore::new(CONCURRENT_REVIEWS),
            cache: Mutex::new(Cache {
                callers: HashMap::new(),
                swept: Instant::now(),
            }),
        }
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Failure> {
        let token = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
            .filter(|token| token.len() <= MAX_TOKEN_BYTES)
            .ok_or_else(|| refused("there is no bearer token"))?;
        let key = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        let cached = self.cache().callers.get(&key).cloned();
        if let Some((caller, reviewed)) = cached
            && reviewed.elapsed() < CACHE_TIME
            && caller.expires > Timestamp::now()
        {
            return Ok(caller);
        }
        let expires =
            expiry(token).ok_or_else(|| refused("the token is malformed or never expires"))?;
        if expires <= Timestamp::now() {
            return Err(refused("the token has expired"));
        }
        let caller = Caller {
            workload: Box::pin(self.review(token)).await?,
            expires,
        };
        let mut cache = self.cache();
        if cache.swept.elapsed() > CACHE_TIME {
            cache
                .callers
                .retain(|_, (_, reviewed)| reviewed.elapsed() < CACHE_TIME);
            cache.swept = Instant::now();
        }
        if cache.callers.len() < MAX_CACHED {
            cache.callers.insert(key, (caller.clone(), Instant::now()));
        }
        Ok(caller)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn review(&self, token: &str) -> Result<Workload, Failure> {
        let _permit = tokio::time::timeout(MAX_WAIT, self.permits.acquire())
            .await
            .map_err(|_| Failure::unavailable("too many tokens are waiting for review"))?;
        let spec = json!({"spec": {"token": token, "audiences": [TOKEN_AUDIENCE]}});
        let review = self
            .reviews
            .create(&Kind::TokenReview.object("", spec))
            .await;
        workload(&review.map_err(Failure::unavailable)?.data["status"])
            .ok_or_else(|| refused("the API server does not accept the token for this audience"))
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
fn workload(status: &Value) -> Option<Workload> {
    let for_us = status["audiences"]
        .as_array()?
        .iter()
        .any(|audience| audience == TOKEN_AUDIENCE);
    let user = &status["user"];
    let account = user["username"]
        .as_str()?
        .strip_prefix("system:serviceaccount:")?;
    let (namespace, service_account) = account.split_once(':')?;
    (for_us && status["authenticated"] == true).then(|| Workload {
        namespace: namespace.to_owned(),
        service_account: service_account.to_owned(),
        pod: user["extra"]["authentication.kubernetes.io/pod-name"][0]
            .as_str()
            .map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_account_reviewed_for_our_audience_is_a_workload() {
        let status = |authenticated: bool, audience: &str, user: &str| json!({"authenticated": authenticated, "audiences": [audience], "user": {"username": user}});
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
    }
}

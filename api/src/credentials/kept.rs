//! A token or ticket that is asked for again when half of its life has passed.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::ControlError;

/// Clients that reconnect in a loop must not flood the issuer, or each wait out its timeout.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// After refusals the delay doubles up to this, since a directory counts each against the account.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// While the last value is valid, logins wait only for this first part of a request.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

/// A value and its lifetime.
pub(super) type Issued<T> = Result<(T, Duration), ControlError>;

pub(super) struct Kept<T> {
    answer: Option<Answer<T>>,
    /// At most one, which gives the time of its end. It goes on when logins stop waiting for it.
    request: JoinSet<(Issued<T>, Instant)>,
    asked_at: Instant,
}

struct Answer<T> {
    value: Result<T, ControlError>,
    ask_at: Instant,
    expires_at: Instant,
    /// In a row.
    refusals: u32,
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self {
            answer: None,
            request: JoinSet::new(),
            asked_at: Instant::now(),
        }
    }
}

impl<T: Clone + Send + 'static> Kept<T> {
    /// `ask` gives a value and its lifetime. While it fails, the last one serves until it expires.
    pub async fn get(
        &mut self,
        ask: impl Future<Output = Issued<T>> + Send + 'static,
    ) -> Result<T, ControlError> {
        // One that ended with its runtime is made again.
        if let Some(Ok((issued, ended_at))) = self.request.try_join_next() {
            self.keep(issued, ended_at);
        }
        let now = Instant::now();
        if let Some(answer) = self.answer.as_ref().filter(|it| now < it.ask_at) {
            return answer.value.clone();
        }
        if self.request.is_empty() {
            self.asked_at = now;
            self.request.spawn(async { (ask.await, Instant::now()) });
        }
        let request = self.request.join_next();
        let ended = match &self.answer {
            Some(last) if now + REFRESH_TIMEOUT < last.expires_at => {
                match timeout_at(self.asked_at + REFRESH_TIMEOUT, request).await {
                    Ok(ended) => ended,
                    Err(_) => return last.value.clone(),
                }
            }
            _ => request.await,
        };
        let (issued, ended_at) = ended.and_then(Result::ok).unwrap_or_else(|| {
            let error = ControlError::Unavailable("the request to its issuer was cut short".into());
            (Err(error), Instant::now())
        });
        self.keep(issued, ended_at).value.clone()
    }

    fn keep(&mut self, issued: Issued<T>, now: Instant) -> &Answer<T> {
        let (asked_at, last) = (self.asked_at, self.answer.take());
        let refusals = match &issued {
            Err(ControlError::Refused(_)) => last.as_ref().map_or(0, |it| it.refusals) + 1,
            _ => 0,
        };
        let retry_at = now + MAX_RETRY_DELAY.min(RETRY_DELAY * (1 << (refusals.clamp(1, 9) - 1)));
        let answer = match (issued, last) {
            (Ok((value, lifetime)), _) => Answer {
                value: Ok(value),
                ask_at: asked_at + lifetime / 2,
                expires_at: asked_at + lifetime,
                refusals,
            },
            (Err(error), Some(last)) if now < last.expires_at => {
                tracing::warn!("the last login stays in use until it expires: {error}");
                let ask_at = last.expires_at.min(retry_at);
                Answer {
                    ask_at,
                    refusals,
                    ..last
                }
            }
            (Err(error), _) => Answer {
                value: Err(error),
                ask_at: retry_at,
                expires_at: now,
                refusals,
            },
        };
        self.answer.insert(answer)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    async fn issue(value: u8) -> Issued<u8> {
        Ok((value, Duration::from_secs(60)))
    }

    fn age(kept: &mut Kept<u8>, seconds: u64) {
        let answer = kept.answer.as_mut().unwrap();
        answer.ask_at -= Duration::from_secs(seconds);
        answer.expires_at -= Duration::from_secs(seconds);
    }

    #[tokio::test]
    async fn a_slow_issuer_is_asked_once_and_its_answer_serves_later_logins() {
        let mut kept = Kept::default();
        kept.get(issue(1)).await.unwrap();
        age(&mut kept, 31);
        let (answer, slow) = tokio::sync::oneshot::channel();
        assert_eq!(kept.get(async { slow.await.unwrap() }).await.unwrap(), 1);
        age(&mut kept, 3);
        assert_eq!(kept.get(issue(9)).await.unwrap(), 1);
        answer.send(issue(2).await).unwrap();
        tokio::task::yield_now().await;
        assert_eq!(kept.get(issue(9)).await.unwrap(), 2);
    }

    #[test]
    fn a_request_that_ended_with_its_runtime_is_made_again() {
        let runtime = || tokio::runtime::Builder::new_current_thread().build();
        let mut kept = Kept::default();
        let abandoned = async { kept.get(std::future::pending()).now_or_never() };
        assert!(runtime().unwrap().block_on(abandoned).is_none());
        assert_eq!(runtime().unwrap().block_on(kept.get(issue(1))).unwrap(), 1);
    }

    #[tokio::test]
    async fn an_outage_matters_only_once_the_last_value_has_expired() {
        let fail = || async { Err(ControlError::Unavailable("down".into())) };
        let mut kept = Kept::default();
        assert_eq!(kept.get(issue(1)).await.unwrap(), 1);
        assert_eq!(kept.get(issue(2)).await.unwrap(), 1);
        age(&mut kept, 31);
        assert_eq!(kept.get(fail()).await.unwrap(), 1);
        age(&mut kept, 33);
        assert!(kept.get(fail()).await.is_err());
        assert!(kept.get(issue(3)).await.is_err(), "too soon to ask again");
        age(&mut kept, 3);
        assert_eq!(kept.get(issue(4)).await.unwrap(), 4);

        for _ in 0..6 {
            age(&mut kept, 65);
            let refuse = async { Err(ControlError::Refused("no".into())) };
            assert!(kept.get(refuse).await.is_err());
        }
        age(&mut kept, 30);
        assert!(kept.get(issue(5)).await.is_err(), "refusals slow it down");
    }
}

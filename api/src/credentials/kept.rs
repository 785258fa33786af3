//! A token or ticket that is asked for again when half of its life has passed.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::ControlError;

/// Clients that reconnect in a loop must not flood the issuer, or each wait out its timeout.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// After refusals the delay doubles up to this, since a directory counts each against the account.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// How long a login waits for a new value while the last one is still valid.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Kept<T>(Option<Answer<T>>);

struct Answer<T> {
    value: Result<T, ControlError>,
    ask_at: Instant,
    expires_at: Instant,
    /// In a row.
    refusals: u32,
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> Kept<T> {
    /// `ask` gives a value and its lifetime. While it fails, the last one serves until it expires.
    pub async fn get(
        &mut self,
        ask: impl Future<Output = Result<(T, Duration), ControlError>>,
    ) -> Result<T, ControlError> {
        let asked_at = Instant::now();
        if let Some(answer) = self.0.as_ref().filter(|it| asked_at < it.ask_at) {
            return answer.value.clone();
        }
        let limit = match &self.0 {
            Some(last) if asked_at + REFRESH_TIMEOUT < last.expires_at => REFRESH_TIMEOUT,
            _ => Duration::MAX,
        };
        let late = |_| Err(ControlError::Unavailable("its issuer is slow".into()));
        let issued = timeout(limit, ask).await.unwrap_or_else(late);
        let now = Instant::now();
        let refusals = match &issued {
            Err(ControlError::Refused(_)) => self.0.as_ref().map_or(0, |it| it.refusals) + 1,
            _ => 0,
        };
        let retry_at = now + MAX_RETRY_DELAY.min(RETRY_DELAY * (1 << (refusals.clamp(1, 9) - 1)));
        let answer = match (issued, self.0.take()) {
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
        self.0.insert(answer).value.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_outage_matters_only_once_the_last_value_has_expired() {
        let issue = async |value| Ok((value, Duration::from_secs(60)));
        let fail = async || Err(ControlError::Unavailable("down".into()));
        let age = |kept: &mut Kept<u8>, seconds| {
            let answer = kept.0.as_mut().unwrap();
            answer.ask_at -= Duration::from_secs(seconds);
            answer.expires_at -= Duration::from_secs(seconds);
        };
        let mut kept = Kept::default();
        assert_eq!(kept.get(issue(1)).await.unwrap(), 1);
        assert_eq!(kept.get(issue(2)).await.unwrap(), 1);
        age(&mut kept, 31);
        assert_eq!(kept.get(fail()).await.unwrap(), 1);
        age(&mut kept, 3);
        assert_eq!(kept.get(std::future::pending()).await.unwrap(), 1);
        age(&mut kept, 30);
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

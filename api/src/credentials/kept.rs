//! A token or ticket that is asked for again when half of its life has passed.

use std::time::Duration;

use tokio::time::Instant;

use crate::ControlError;

/// Clients that reconnect in a loop must not flood the issuer, or each wait out its timeout.
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Kept<T>(Option<Answer<T>>);

struct Answer<T> {
    value: Result<T, ControlError>,
    ask_at: Instant,
    expires_at: Instant,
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
        let issued = ask.await;
        let now = Instant::now();
        let answer = match (issued, self.0.take()) {
            (Ok((value, lifetime)), _) => Answer {
                value: Ok(value),
                ask_at: asked_at + lifetime / 2,
                expires_at: asked_at + lifetime,
            },
            (Err(error), Some(last)) if now < last.expires_at => {
                tracing::warn!("the last login stays in use until it expires: {error}");
                let ask_at = last.expires_at.min(now + RETRY_DELAY);
                Answer { ask_at, ..last }
            }
            (Err(error), _) => Answer {
                value: Err(error),
                ask_at: now + RETRY_DELAY,
                expires_at: now,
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
        age(&mut kept, 30);
        assert!(kept.get(fail()).await.is_err());
        assert!(kept.get(issue(3)).await.is_err(), "too soon to ask again");
        age(&mut kept, 3);
        assert_eq!(kept.get(issue(4)).await.unwrap(), 4);
    }
}

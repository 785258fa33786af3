//! Follows a key's erasures for as long as the process may hold its people's keys.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use topicveil_api::{ControlError, Holder, SUBJECT_LEASE, SubjectControl, Warning};

use super::{HeldKeys, Identity};
use crate::inspector::Inspector;

const RETRY: Duration = Duration::from_millis(250);
const NOT_FOLLOWED: &str = "ErasuresNotFollowed";

impl Inspector {
    pub(super) fn subject_control(&self) -> Result<(&dyn SubjectControl, &Identity), ControlError> {
        (self.control.subjects().zip(self.identity.as_ref())).ok_or_else(|| {
            ControlError::Refused("this process cannot be given people's keys".into())
        })
    }

    /// The key's tables, once an erasure would reach them.
    pub(super) async fn held_keys(
        self: &Arc<Self>,
        key: &str,
        writes: bool,
    ) -> Result<Arc<HeldKeys>, ControlError> {
        let known = self.cache().people.get(key).cloned();
        let held = known.unwrap_or_else(|| {
            self.change_cache(|cache| {
                let all = Arc::make_mut(&mut cache.people);
                all.entry(key.into()).or_default().clone()
            })
        });
        let start = async || {
            let (control, identity) = self.subject_control()?;
            held.apply(
                &control
                    .follow(key, &holder(identity, &held, writes))
                    .await?,
            );
            tokio::spawn(follow(Arc::downgrade(self), key.into(), held.clone()));
            Ok::<_, ControlError>(())
        };
        held.followed.get_or_try_init(start).await?;
        Ok(held)
    }

    /// Spares later erasures the wait for a process that is about to end.
    pub(in crate::inspector) async fn release_people(&self) {
        let Ok((control, identity)) = self.subject_control() else {
            return;
        };
        self.is_leaving.send_replace(true);
        for (key, held) in self.cache().people.iter() {
            held.drop_all(None);
            let leaving = Holder {
                is_leaving: true,
                ..holder(identity, held, false)
            };
            // An erasure finds out by itself that the process has gone.
            drop(control.follow(key, &leaving).await);
        }
    }
}

fn holder(identity: &Identity, held: &HeldKeys, writes: bool) -> Holder {
    Holder {
        id: identity.holder.clone(),
        seen: held.position(),
        writes,
        is_leaving: false,
    }
}

async fn follow(weak: Weak<Inspector>, key: String, held: Arc<HeldKeys>) -> Option<()> {
    let (mut heard, mut was_cut_off) = (Instant::now(), false);
    loop {
        let inspector = weak.upgrade()?;
        let (control, holder) = (
            inspector.control.clone(),
            holder(inspector.identity.as_ref()?, &held, false),
        );
        let mut is_leaving = inspector.is_leaving.subscribe();
        drop(inspector);
        let (asked, asking) = (Instant::now(), control.subjects()?.follow(&key, &holder));
        let answer = tokio::select! {
            biased;
            _ = is_leaving.wait_for(|it| *it) => return None,
            answer = asking => answer,
        };
        match answer {
            Ok(erasures) => {
                held.apply(&erasures);
                // The store may have failed over, or been restored, and lost what was written with.
                held.withdraw(std::mem::take(&mut was_cut_off), false);
                heard = asked;
                weak.upgrade()?.clear_warning(NOT_FOLLOWED);
            }
            Err(ControlError::Refused(_)) => {
                // It may use the key no longer, or its token has just run out.
                held.drop_all(None);
                sleep(4 * RETRY).await;
            }
            Err(error) => {
                was_cut_off = true;
                if heard.elapsed() > SUBJECT_LEASE {
                    held.drop_all(None);
                }
                weak.upgrade()?.set_warning(Warning {
                    reason: NOT_FOLLOWED.into(),
                    message: format!(
                        "people's keys under {key} stay in use for up to an hour, erased or not: {error}"
                    ),
                });
                sleep(RETRY).await;
            }
        }
    }
}

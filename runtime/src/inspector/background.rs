//! The inspector's background tasks. Each has its own, so that a slow peer delays only its own job,
//! and each ends when the inspector is dropped.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use topicveil_api::{Policy, Report, Warning};

use super::Inspector;
use super::request::Request;

const TICK: Duration = Duration::from_secs(1);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
const USAGE_INTERVAL: Duration = Duration::from_secs(10);
const PARALLEL_LOOKUPS: usize = 8;

pub(super) fn spawn(inspector: &Arc<Inspector>, received: watch::Receiver<Option<Arc<Policy>>>) {
    let weak = || Arc::downgrade(inspector);
    tokio::spawn(follow_policy(weak(), received));
    tokio::spawn(expire(weak()));
    tokio::spawn(refresh_keys(weak()));
    tokio::spawn(retry_schemas(weak()));
    tokio::spawn(publish(weak()));
    tokio::spawn(report(weak()));
    tokio::spawn(audit(weak()));
}

async fn follow_policy(
    inspector: Weak<Inspector>,
    mut received: watch::Receiver<Option<Arc<Policy>>>,
) -> Option<()> {
    loop {
        received.changed().await.ok()?;
        let Some(policy) = received.borrow_and_update().clone() else {
            continue;
        };
        let inspector = inspector.upgrade()?;
        // Compiling hundreds of regexes must not stall the connections on this thread.
        tokio::task::spawn_blocking(move || inspector.apply(policy))
            .await
            .ok()?;
    }
}

async fn expire(inspector: Weak<Inspector>) -> Option<()> {
    loop {
        sleep(TICK).await;
        let inspector = inspector.upgrade()?;
        let rules = inspector.rules.load();
        inspector.change_cache(|cache| cache.expire(&rules.policy, Instant::now()));
        inspector.compiled.forget_unused();
        inspector.unfinished.forget_old();
        inspector.withdraw_old_warnings();
    }
}

async fn refresh_keys(weak: Weak<Inspector>) -> Option<()> {
    let mut policies = weak.upgrade()?.policies();
    loop {
        let inspector = weak.upgrade()?;
        let rules = inspector.rules.load_full();
        let wanted = inspector
            .cache()
            .wanted_keys(&rules.policy, &rules.engine, Instant::now());
        drop(rules);
        look_up(inspector, wanted).await;
        let _ = timeout(TICK, policies.changed()).await;
    }
}

async fn retry_schemas(inspector: Weak<Inspector>) -> Option<()> {
    loop {
        sleep(TICK).await;
        let inspector = inspector.upgrade()?;
        let failed = inspector.cache().failed_schemas();
        look_up(inspector, failed).await;
    }
}

/// A failure is stored, warned of, and tried again.
async fn look_up(inspector: Arc<Inspector>, requests: Vec<Request>) {
    let now = Instant::now();
    let look_up = |request| {
        let inspector = inspector.clone();
        async move { drop(inspector.look_up(&request, now).await) }
    };
    futures::stream::iter(requests)
        .for_each_concurrent(PARALLEL_LOOKUPS, look_up)
        .await;
}

async fn publish(inspector: Weak<Inspector>) -> Option<()> {
    const REASON: &str = "EventsNotPublished";
    let mut pause = PUBLISH_INTERVAL;
    loop {
        sleep(pause).await;
        let inspector = inspector.upgrade()?;
        pause = match inspector.outbox.send(&*inspector.control, false).await {
            Ok(()) => {
                inspector.clear_warning(REASON);
                PUBLISH_INTERVAL
            }
            Err(error) => {
                inspector.set_warning(Warning {
                    reason: REASON.into(),
                    message: error.to_string(),
                });
                TICK
            }
        };
    }
}

async fn report(inspector: Weak<Inspector>) -> Option<()> {
    let policy_received = inspector.upgrade()?.policy_received.clone();
    let mut delivered = None;
    loop {
        {
            let inspector = inspector.upgrade()?;
            let report = inspector.current_report();
            let is_fresh = |(last, at): &(Report, Instant)| {
                // Counts may grow with every batch, and are not worth a report every second.
                (*last == report && at.elapsed() < REPORT_INTERVAL)
                    || (at.elapsed() < USAGE_INTERVAL
                        && without_counts(last) == without_counts(&report))
            };
            if !delivered.as_ref().is_some_and(is_fresh) {
                delivered = inspector
                    .control
                    .report(&report)
                    .await
                    .ok()
                    .map(|()| (report, Instant::now()));
            }
        }
        if timeout(TICK, policy_received.notified()).await.is_ok() {
            delivered = None;
            sleep(Report::delay()).await;
        }
    }
}

fn without_counts(report: &Report) -> Report {
    let mut report = report.clone();
    report.unread.iter_mut().for_each(|it| it.records = 0);
    for it in report.findings.iter_mut().flat_map(|it| &mut it.topics) {
        (it.records, it.plaintext, it.unread, it.lag, it.skipped) = Default::default();
        it.last_plaintext.clear();
    }
    report
}

async fn audit(inspector: Weak<Inspector>) -> Option<()> {
    loop {
        sleep(USAGE_INTERVAL).await;
        let inspector = inspector.upgrade()?;
        // The counts are kept, and the outage is already being warned of.
        let _ = inspector.usage.send(&*inspector.control, false).await;
    }
}

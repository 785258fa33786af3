//! What pods send: events, usage counts and reports about themselves.

use topicveil_api::{
    AuditContext, MAX_EVENTS_PER_REQUEST, MAX_USAGES_PER_REQUEST, Usage, Violation, Workload,
};
use topicveil_rules::pod::MONITOR_LABEL;
use warp::http::StatusCode;

use super::{Caller, ControlApi};
use crate::kubernetes::{Collection, Fields, Kind};
use crate::server::Failure;

const MAX_TOPIC_BYTES: usize = 249;
/// This many events count as one request against a pod's rate limit.
const EVENTS_PER_CHARGE: usize = 10;

impl ControlApi {
    pub(super) async fn events(
        &self,
        caller: &Caller,
        connection: &str,
        body: Vec<u8>,
    ) -> Result<(), Failure> {
        let mut events: Vec<Violation> = serde_json::from_slice(&body).map_err(malformed)?;
        drop(body);
        if events.len() > MAX_EVENTS_PER_REQUEST {
            let reason = format!("send at most {MAX_EVENTS_PER_REQUEST} events at a time");
            return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        self.charge(caller, (events.len() / EVENTS_PER_CHARGE) as u32)?;
        let workload = &caller.workload;
        self.blocked_sends.note(workload, &events);
        for event in &mut events {
            event.workload = Some(workload.clone());
        }
        self.services
            .backends
            .publish(&self.served().model, connection, &events)
            .await
    }

    pub(super) fn usage(
        &self,
        caller: &Caller,
        audit: &AuditContext,
        body: &[u8],
    ) -> Result<(), Failure> {
        let usage: Vec<Usage> = serde_json::from_slice(body).map_err(malformed)?;
        if usage.len() > MAX_USAGES_PER_REQUEST {
            return Err(Failure::invalid(format!(
                "count at most {MAX_USAGES_PER_REQUEST} topics at a time"
            )));
        }
        if let Some(workload) = audit.workload.as_ref().filter(|it| it.pod.is_some()) {
            let purpose = audit.purpose.as_deref();
            self.pods.topic_use.note(workload, purpose, &usage);
        }
        for mut usage in usage {
            // Only the data service may speak of its reads and writes, which are not folded.
            if caller.via.is_none() {
                (usage.id, usage.read, usage.write) = (None, None, None);
            }
            usage
                .topic
                .truncate(usage.topic.floor_char_boundary(MAX_TOPIC_BYTES));
            self.services.auditor.usage(audit, &usage);
        }
        Ok(())
    }

    pub(super) async fn report(&self, workload: &Workload, body: &[u8]) -> Result<(), Failure> {
        let needs_monitor = self.pods.report(workload, body).map_err(malformed)?;
        if let Some(name) = workload.pod.as_ref().filter(|_| needs_monitor) {
            let pods = Collection::new(&self.client, Kind::Pod, Some(&workload.namespace));
            let pod = pods.get(name).await.map_err(Failure::unavailable)?;
            if let Some(monitor) = pod.as_ref().and_then(|pod| pod.label(MONITOR_LABEL)) {
                self.pods.set_monitor(workload, monitor);
            }
        }
        Ok(())
    }
}

/// serde's own message may quote the body.
fn malformed(error: serde_json::Error) -> Failure {
    let (line, column) = (error.line(), error.column());
    Failure::invalid(format!(
        "the body is not the JSON that this route takes, at {line}:{column}"
    ))
}

//! Erasing and exporting a person, for a user whom Kubernetes allows it.

use std::sync::Arc;

use topicveil_api::SubjectOutcome;
use topicveil_backends::StoredHolder;
use warp::reply::{Reply, Response};

use super::{ControlApi, MAX_SUBJECTS_BYTES};
use crate::kubernetes::{Collection, Kind};
use crate::server::{Failure, Request, parse_body};
use crate::subjects::{ClusterKey, Requester, SignedCommand, has_ended_since, pod_of};

impl ControlApi {
    pub(super) async fn subject_command(
        self: &Arc<Self>,
        mut request: Request,
    ) -> Result<Response, Failure> {
        let body = request.body(MAX_SUBJECTS_BYTES).await?;
        let turn = self.proofs.acquire().await;
        let requester = Box::pin(Requester::of(&self.client, &body)).await?;
        let signed: SignedCommand = parse_body(&body)?;
        Box::pin(requester.authorize(&self.client, signed.command.verb(), &signed.key)).await?;
        drop(turn);
        // It is audited even if its sender hangs up.
        let api = self.clone();
        let running = tokio::spawn(async move { api.run_command(signed, requester.name()).await });
        let outcome = running.await.map_err(Failure::unavailable)??;
        Ok(warp::reply::json(&outcome).into_response())
    }

    async fn run_command(
        &self,
        signed: SignedCommand,
        by: &str,
    ) -> Result<SubjectOutcome, Failure> {
        let served = self.served();
        let key = ClusterKey::new(&self.services, &served.model, &signed.key)?;
        let has_ended = |holder| self.has_ended(holder);
        let outcome = key.people()?.run(&signed.command, by, has_ended).await?;
        if let Some(event) = outcome.audit_event(&signed.key, by) {
            self.services.audit_change(event);
        }
        Ok(outcome)
    }

    async fn has_ended(&self, holder: StoredHolder) -> bool {
        let Some((namespace, name)) = pod_of(&holder.name) else {
            return false;
        };
        let pods = Collection::new(&self.client, Kind::Pod, Some(namespace));
        let pod = Box::pin(pods.get(name)).await;
        pod.is_ok_and(|pod| pod.is_none_or(|it| has_ended_since(&it, holder.at)))
    }
}

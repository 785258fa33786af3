//! People's keys for sidecars.

use topicveil_api::{
    AuditContext, AuditKind, Erasures, Holder, SecretsAnswer, SecretsRequest, Workload,
    WritersAnswer, WritersRequest,
};
use topicveil_rules::KeyUse;

use super::{Caller, ControlApi};
use crate::server::{Failure, Phase, reached};
use crate::subjects::{ClusterKey, holder_name};

impl ControlApi {
    /// Keys derived for this caller alone, which open nothing that others wrote.
    pub(super) async fn subject_writers(
        &self,
        caller: &Caller,
        name: &str,
        request: WritersRequest,
    ) -> Result<WritersAnswer, Failure> {
        self.check_rule_use(caller, name, KeyUse::Subjects, true)
            .await?;
        let served = self.served();
        let key = ClusterKey::new(&self.services, &served.model, name)?;
        let writer = format!("{} {}", holder_name(caller.holder()), request.writer);
        Ok(key.people()?.writers(&writer, &request.subjects).await?)
    }

    pub(super) async fn subject_secrets(
        &self,
        workload: &Workload,
        audit: &AuditContext,
        name: &str,
        request: SecretsRequest,
    ) -> Result<SecretsAnswer, Failure> {
        if !self.is_granted(workload, audit, name) {
            self.services
                .auditor
                .access(audit, AuditKind::KeyRefused, name);
            return Err(Failure::forbidden(format!("the key {name} is not granted")));
        }
        let served = self.served();
        let key = ClusterKey::new(&self.services, &served.model, name)?;
        let answer = key.people()?.secrets(&request.secrets).await?;
        self.services
            .auditor
            .access(audit, AuditKind::KeyGranted, name);
        Ok(answer)
    }

    pub(super) async fn erasures(
        &self,
        caller: &Caller,
        audit: &AuditContext,
        name: &str,
        mut holder: Holder,
    ) -> Result<Erasures, Failure> {
        let mut allowed =
            (caller.via.as_ref().and_then(|it| it.refusal.clone())).map_or(Ok(()), Err);
        if allowed.is_ok() && !self.is_granted(&caller.workload, audit, name) {
            allowed = self
                .check_rule_use(caller, name, KeyUse::Subjects, true)
                .await;
        }
        // One that is refused says so once it has dropped everything, and is not waited for again.
        let is_refused = allowed.as_ref().is_err_and(|it| it.0.is_client_error());
        if is_refused && holder.seen.is_some() && !holder.is_leaving {
            allowed.clone()?;
        }
        holder.is_leaving |= is_refused;
        let log = ClusterKey::new(&self.services, &self.served().model, name)?.log;
        let erasures = tokio::select! {
            erasures = log.follow(name, holder_name(caller.holder()), &holder) => erasures?,
            () = reached(&self.phase, Phase::Closed) => return Err(Failure::unavailable("this replica is shutting down")),
        };
        match allowed {
            Err(refusal) if is_refused => Err(refusal),
            _ => Ok(erasures),
        }
    }

    pub(super) fn is_granted(&self, workload: &Workload, audit: &AuditContext, key: &str) -> bool {
        let grants = (self.served().model).grants(workload, audit.purpose.as_deref());
        grants.iter().any(|it| it.names_key(key))
    }
}

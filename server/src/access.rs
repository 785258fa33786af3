//! Whether a caller may use a source, when a request comes and for as long as it lasts.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::timeout;
use topicveil_api::{AuditKind, Connection, ControlError, Policy, PolicyGrant, Usage, Workload};
use topicveil_engine::Actor;
use topicveil_rules::{DEFAULT_CONNECTION, Ungranted, is_purpose, topics_match};
use topicveil_runtime::TopicPolicy;

use crate::service::Service;
use crate::sessions::{Session, SessionKey};
use crate::sources::{Kind, Target};
use crate::topic::Topics;
use crate::{Code, Failure};

const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How many checks in a row may find it impossible to tell whether the caller still has access.
const MAX_FAILED_CHECKS: u32 = 3;

#[derive(Clone)]
pub struct Caller {
    pub workload: Workload,
    token: String,
}

/// One caller's use of one source, under the policy of one moment.
#[derive(Clone)]
pub struct Access {
    pub caller: Caller,
    pub target: Target,
    pub policy: TopicPolicy,
    /// The source's, if the policy has it.
    pub connection: Option<Connection>,
    session: Arc<Session>,
    text: String,
}

/// All of a policy that bears on one topic.
#[derive(PartialEq)]
struct Terms<'a> {
    grants: Vec<&'a PolicyGrant>,
    restrictions: Vec<Ungranted>,
    rule_sets: Vec<&'a str>,
    actor: Option<&'a Actor>,
}

impl<'a> Terms<'a> {
    fn of(policy: &'a Policy, topic: &str) -> Self {
        #[derive(Default, Deserialize)]
        struct Scope {
            #[serde(default)]
            topics: Vec<String>,
        }
        let covers = |spec: &&str| {
            let scope: Scope = serde_json::from_str(spec).unwrap_or_default();
            topics_match(&scope.topics, topic)
        };
        let rule_sets = policy.rule_sets.iter().map(|it| it.spec.get());
        let restrictions = policy.restrictions.iter();
        let restrictions = restrictions.filter(|it| topics_match(&it.topics, topic));
        Self {
            grants: Vec::from_iter(policy.grants.iter().filter(|it| it.covers_topic(topic))),
            restrictions: restrictions.map(|it| it.ungranted).collect(),
            rule_sets: rule_sets.filter(covers).collect(),
            actor: policy.actor.as_ref(),
        }
    }
}

fn unauthenticated(error: ControlError) -> Failure {
    match error {
        ControlError::Refused(reason) => Code::Unauthenticated.because(reason),
        other => other.into(),
    }
}

impl Service {
    pub async fn identify(&self, token: &str) -> Result<Caller, Failure> {
        let workload = self
            .callers
            .identify(token)
            .await
            .map_err(unauthenticated)?;
        Ok(Caller {
            workload: workload.without_pod(),
            token: token.into(),
        })
    }

    /// It has decided nothing yet: ask [`Access::may_read`] or [`Access::may_write`].
    pub async fn access(
        &self,
        caller: &Caller,
        target: Target,
        purpose: Option<&str>,
    ) -> Result<Access, Failure> {
        if purpose.is_some_and(|it| !is_purpose(it)) {
            let cure = "write the purpose in lower case with no spaces, as a grant lists it";
            return Err(Code::Invalid.because(cure));
        }
        let key = SessionKey {
            caller: caller.workload.clone(),
            purpose: purpose.map(Into::into),
            namespace: target.source.namespace.clone(),
        };
        let session = self.sessions.get(&*self.callers, &key).await?;
        let connection = match &target.source.kind {
            Kind::Topics(Topics {
                connection: Some(name),
                ..
            }) => session.inspector.connection(name).as_deref().cloned(),
            _ => (session.inspector.policies().borrow().connections.first()).cloned(),
        };
        let name = connection
            .as_ref()
            .map_or(DEFAULT_CONNECTION, |it| &it.name);
        Ok(Access {
            caller: caller.clone(),
            policy: session.inspector.topic(name, &target.topic()),
            text: format!("{}/{}", target.name, target.below),
            target,
            connection,
            session,
        })
    }

    /// A refusal is audited.
    pub async fn read_access(
        &self,
        caller: &Caller,
        source: &str,
        purpose: Option<&str>,
    ) -> Result<Access, Failure> {
        let target = self.sources.get()?.find(source)?;
        let access = self.access(caller, target, purpose).await?;
        if access.may_read() {
            return Ok(access);
        }
        let purpose = purpose.map_or("no purpose".into(), |it| format!("the purpose {it}"));
        let (caller, topic) = (&caller.workload, access.target.topic());
        let cause = format!("no AccessPolicy grants {topic} to {caller} with {purpose}");
        Err(access.refuse(cause).await)
    }

    /// Resolves when work under `access` must stop. It is no longer that of its policy, or the service stops.
    pub async fn interruption(&self, access: &Access, writes: bool) -> Failure {
        let mut stopping = self.stopping.subscribe();
        let watching = async {
            let (mut policies, mut failures) = (access.session.inspector.policies(), 0);
            loop {
                let policy = policies.borrow_and_update().clone();
                if let Err(failure) = access.compare(&policy, writes) {
                    return failure;
                }
                if let Ok(Ok(())) = timeout(RECHECK_INTERVAL, policies.changed()).await {
                    continue;
                }
                match self.recheck(access, writes).await {
                    Ok(()) => failures = 0,
                    Err(it) if it.code == Code::Unavailable && failures < MAX_FAILED_CHECKS => {
                        failures += 1;
                    }
                    Err(failure) => return failure,
                }
            }
        };
        tokio::select! {
            failure = watching => failure,
            _ = stopping.wait_for(|&it| it) => {
                Code::Unavailable.because("this replica is stopping: send the request again")
            }
        }
    }

    async fn recheck(&self, access: &Access, writes: bool) -> Result<(), Failure> {
        let caller = self.identify(&access.caller.token).await?.workload;
        let Target { source, name, .. } = self.sources.get()?.find(&access.text)?;
        let is_same = caller == access.caller.workload
            && name == access.target.name
            && source.namespace == access.target.source.namespace
            && (!writes || caller.is_named_by(&source.writers));
        let changed = || Code::Forbidden.because("the caller's access has changed meanwhile");
        is_same.then_some(()).ok_or_else(changed)
    }
}

impl Access {
    /// The service holds the store's credentials, so even ciphertext takes a grant.
    pub fn may_read(&self) -> bool {
        let topic = self.target.topic();
        let mut grants = self.policy.policy().grants.iter();
        grants.any(|it| it.covers_topic(&topic))
    }

    pub fn may_write(&self) -> bool {
        (self.caller.workload).is_named_by(&self.target.source.writers)
    }

    fn compare(&self, policy: &Arc<Policy>, writes: bool) -> Result<(), Failure> {
        if Arc::ptr_eq(policy, self.policy.policy()) {
            return Ok(());
        }
        let topic = self.target.topic();
        match Terms::of(policy, &topic) {
            now if now == Terms::of(self.policy.policy(), &topic) => Ok(()),
            now if now.grants.is_empty() && !writes => {
                Err(Code::Forbidden.because("the grant has been withdrawn"))
            }
            _ => Err(Code::Changed
                .because("the source's rules or grants have changed meanwhile: start again")),
        }
    }

    /// Returns once the auditor has it.
    pub async fn audit(&self, usage: Usage) -> Result<(), Failure> {
        let connection = self.connection.as_ref();
        let connection = connection.map_or(DEFAULT_CONNECTION, |it| &it.name);
        let usage = [Usage {
            topic: self.target.topic(),
            ..usage
        }];
        Ok(self
            .session
            .control
            .audit(connection, &usage, false)
            .await?)
    }

    pub async fn refuse(&self, cause: String) -> Failure {
        let refusal = Usage {
            access: Some(AuditKind::TopicRefused),
            ..Usage::default()
        };
        if let Err(error) = self.audit(refusal).await {
            tracing::warn!(%error, "a refusal was not audited");
        }
        Code::Forbidden.because(cause)
    }
}

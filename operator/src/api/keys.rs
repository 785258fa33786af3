use topicveil_api::{AuditContext, AuditKind, GenerationAnswer, Workload};
use topicveil_backends::StoredGeneration;
use topicveil_engine::{Generation, GenerationId, PseudonymMaterial, WriterMaterial};
use topicveil_rules::KeyUse;

use super::{Caller, ControlApi};
use crate::model::Model;
use crate::server::Failure;

/// How long a reader may use a generation before it asks again.
const LEASE_SECONDS: u64 = 3600;

impl ControlApi {
    /// A key derived for this caller alone, which opens nothing that others wrote.
    pub(super) async fn writer_key(
        &self,
        caller: &Caller,
        audit: &AuditContext,
        key: &str,
    ) -> Result<WriterMaterial, Failure> {
        let (workload, scope) = (&caller.workload, self.scope(caller).await?);
        let (namespace, model) = (scope.namespace(), &self.served().model);
        let rule_sets = model.covering_caller(&scope);
        let grants = model.grants(workload, audit.purpose.as_deref());
        if !rule_sets
            .iter()
            .flat_map(|(_, version)| version.spec.key_uses())
            .filter_map(|(name, usage)| (usage == KeyUse::Encryption).then_some(name))
            .chain(grants.iter().flat_map(|grant| grant.streams_keys()))
            .any(|named| named == key)
        {
            return Err(Failure::forbidden(format!(
                "no rule for {namespace} encrypts with the key {key}, nor does a grant's `streamsApplications`"
            )));
        }
        let is_for_state = grants
            .iter()
            .flat_map(|it| it.streams_keys())
            .any(|it| it == key);
        check_use(
            model,
            key,
            KeyUse::Encryption,
            Some(&scope.writer).filter(|_| !is_for_state),
        )?;
        let stored = current(model, key)?;
        let generation = match stored.is_deterministic() {
            Some(false) => Some(self.open(model, stored).await?),
            _ => {
                self.open_if_granted(model, workload, audit, key, Ok(stored))
                    .await?
            }
        };
        let generation = generation.ok_or_else(|| {
            let cure = match workload.service_account.as_str() {
                // Every pod that names no account has this one.
                "default" => {
                    "give this workload a service account of its own, and grant it to that".into()
                }
                _ => format!("grant it to {workload}"),
            };
            Failure::forbidden(format!(
                "writers of the deterministic key {key} can decrypt: {cure} in an AccessPolicy"
            ))
        })?;
        generation.derive_writer().map_err(Failure::unavailable)
    }

    /// Refuses a workload that no rule has use the key so. Unless it `writes`, `writers` do not matter.
    pub(super) async fn check_rule_use(
        &self,
        caller: &Caller,
        key: &str,
        usage: KeyUse,
        writes: bool,
    ) -> Result<(), Failure> {
        let (scope, served) = (self.scope(caller).await?, self.served());
        let (namespace, rule_sets) = (scope.namespace(), served.model.covering_caller(&scope));
        let mut uses = rule_sets.iter().flat_map(|it| it.1.spec.key_uses());
        if !uses.any(|it| it == (key, usage)) {
            return Err(Failure::forbidden(format!(
                "no rule for {namespace} uses the key {key} so"
            )));
        }
        check_use(
            &served.model,
            key,
            usage,
            Some(&scope.writer).filter(|_| writes),
        )
    }

    pub(super) async fn pseudonym_key(
        &self,
        caller: &Caller,
        key: &str,
        writes: bool,
    ) -> Result<PseudonymMaterial, Failure> {
        self.check_rule_use(caller, key, KeyUse::Pseudonyms, writes)
            .await?;
        let model = &self.served().model;
        let generation = self.open(model, current(model, key)?).await?;
        generation
            .derive_pseudonyms(writes)
            .map_err(Failure::unavailable)
    }

    pub(super) async fn generation(
        &self,
        workload: &Workload,
        audit: &AuditContext,
        id: &str,
    ) -> Result<GenerationAnswer, Failure> {
        let id: GenerationId = id
            .parse()
            .map_err(|_| Failure::invalid("that is not a generation ID"))?;
        let model = &self.served().model;
        let stored = self.services.stored_generation(model, id).await?;
        let Some(key) = stored
            .as_ref()
            .map(|it| &it.key)
            .or(model.keys.recorded.get(&id))
            .cloned()
        else {
            return Ok(GenerationAnswer::Unknown);
        };
        if stored.as_ref().is_some_and(StoredGeneration::is_gone) {
            return Ok(GenerationAnswer::Destroyed { key });
        }
        // The reader waits, since handing it ciphertext would let it commit past the record.
        let stored = stored
            .as_ref()
            .ok_or_else(|| Failure::unavailable(StoredGeneration::missing_message(&key, id)));
        Ok(
            match self
                .open_if_granted(model, workload, audit, &key, stored)
                .await?
            {
                Some(generation) => GenerationAnswer::Granted {
                    key,
                    generation,
                    lease_seconds: LEASE_SECONDS,
                },
                None => GenerationAnswer::Known { key },
            },
        )
    }

    async fn open_if_granted(
        &self,
        model: &Model,
        workload: &Workload,
        audit: &AuditContext,
        key: &str,
        stored: Result<&StoredGeneration, Failure>,
    ) -> Result<Option<Generation>, Failure> {
        if !model
            .grants(workload, audit.purpose.as_deref())
            .iter()
            .any(|grant| grant.names_key(key))
        {
            self.services
                .auditor
                .access(audit, AuditKind::KeyRefused, key);
            return Ok(None);
        }
        let generation = self.open(model, stored?).await?;
        self.services
            .auditor
            .access(audit, AuditKind::KeyGranted, key);
        Ok(Some(generation))
    }

    async fn open(&self, model: &Model, stored: &StoredGeneration) -> Result<Generation, Failure> {
        let opened = self
            .services
            .key_wrapper
            .open(stored, model.keys.kms(&stored.key));
        opened.await.map_err(Failure::unavailable)
    }
}

fn current<'a>(model: &'a Model, key: &str) -> Result<&'a StoredGeneration, Failure> {
    model.keys.current(key).ok_or_else(|| {
        Failure::unavailable(format!(
            "the EncryptionKey {key} does not exist or is not ready"
        ))
    })
}

fn check_use(
    model: &Model,
    key: &str,
    usage: KeyUse,
    writer: Option<&Workload>,
) -> Result<(), Failure> {
    // Not a refusal, after which a sidecar would ask again only when a record needs it.
    if let Some(problem) = model.keys.misuse(key, usage) {
        return Err(Failure::unavailable(format!(
            "the EncryptionKey {key} {problem}"
        )));
    }
    match writer.filter(|it| !model.keys.admits(key, it)) {
        Some(writer) => Err(Failure::forbidden(format!(
            "add {writer} to the `writers` of the EncryptionKey {key}"
        ))),
        None => Ok(()),
    }
}

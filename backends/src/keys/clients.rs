//! One client for each login to a KMS, so that its token or credentials serve many calls.

use std::sync::{Arc, Mutex};

use topicveil_api::{ControlError, SecretData};
use topicveil_crds::{KmsSpec, Vault};

#[cfg(feature = "aws")]
use super::aws_kms::Aws;
use super::kms::Kms;
use super::plugin::Plugin;
use super::vault::{Session, Transit};
use crate::lock;

/// Of each kind. The oldest gives way, and logs in again when it is next needed.
const MAX_CLIENTS: usize = 256;

#[derive(Default)]
pub(super) struct Clients {
    vault: Reused<Vault, Session>,
    #[cfg(feature = "aws")]
    aws: Reused<topicveil_crds::AwsKms, Aws>,
    plugins: Reused<topicveil_crds::Plugin, Plugin>,
}

impl Clients {
    pub fn connect(&self, spec: &KmsSpec, login: SecretData) -> Result<Arc<dyn Kms>, ControlError> {
        Ok(match spec {
            KmsSpec::Vault(spec) => {
                let server = Vault {
                    transit_key: String::new(),
                    mount: None,
                    ..spec.clone()
                };
                let session = self.vault.get(&server, login, Session::new)?;
                Arc::new(Transit::new(session, spec))
            }
            #[cfg(feature = "aws")]
            KmsSpec::AwsKms(spec) => self.aws.get(spec, login, Aws::new)?,
            #[cfg(not(feature = "aws"))]
            KmsSpec::AwsKms(_) => {
                let problem = "the key is wrapped by AWS KMS, and this build has no client for that: use the `topicveil` command or the data service";
                return Err(ControlError::Invalid(problem.into()));
            }
            KmsSpec::Plugin(spec) => self.plugins.get(spec, login, Plugin::new)?,
        })
    }
}

struct Reused<S, C>(Mutex<Vec<(S, SecretData, Arc<C>)>>);

impl<S, C> Default for Reused<S, C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<S: Clone + PartialEq, C> Reused<S, C> {
    /// A changed login gets a new client.
    fn get(
        &self,
        spec: &S,
        login: SecretData,
        make: impl FnOnce(&S, &SecretData) -> Result<C, ControlError>,
    ) -> Result<Arc<C>, ControlError> {
        let mut held = lock(&self.0);
        if let Some((.., client)) = held.iter().find(|it| it.0 == *spec && it.1 == login) {
            return Ok(client.clone());
        }
        let client = Arc::new(make(spec, &login)?);
        held.retain(|it| it.0 != *spec);
        if held.len() >= MAX_CLIENTS {
            held.remove(0);
        }
        held.push((spec.clone(), login, client.clone()));
        Ok(client)
    }
}

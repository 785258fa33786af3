//! Moves people's secrets to a key's current generation, so that the earlier ones can be destroyed.

use topicveil_api::ControlError;
use topicveil_engine::GenerationId;

use super::secrets::{SubjectKeys, failed};
use super::store::Result;

const STEP: usize = 2000;

impl SubjectKeys<'_> {
    /// Rewraps some of what a replaced generation wraps. True once it wraps nothing, and never will.
    pub async fn release_step(&mut self, generation: GenerationId) -> Result<bool> {
        // In another store, it would wrap nothing only because the secrets are elsewhere.
        self.stored_index_key().await?;
        let wrapper = self.current_wrapper().await?;
        if wrapper.generation() == generation {
            return Err(ControlError::Invalid(format!(
                "generation {generation} is the one in use: rotate the key first"
            )));
        }
        let found = self.store.secrets_wrapped_by(self.key, generation, STEP);
        let mut secrets = found.await?;
        if secrets.is_empty() {
            return self.store.release(self.key, generation).await;
        }
        for stored in &mut secrets {
            let secret = self.unwrap_live(stored).await?;
            let wrapped = wrapper.wrap(stored.id, &stored.index, &secret);
            (stored.generation, stored.wrapped) = (wrapper.generation(), wrapped.map_err(failed)?);
        }
        self.store.rewrap(self.key, &secrets).await?;
        Ok(false)
    }
}

use super::ReconcileContext;
use crate::kubernetes::Object;
use crate::model::{self, NotReady};

pub(super) fn readiness(object: &Object, context: &ReconcileContext) -> Result<(), NotReady> {
    let spec = model::access_policy(object)
        .map_err(|problem| NotReady::invalid(format!("{}; it grants nothing", problem.message)))?;
    let model_keys = &context.served.model.keys;
    let grants = spec.grants.iter();
    let streams = grants.filter(|grant| !grant.streams_applications.is_empty());
    let mut written = streams.flat_map(|grant| &grant.keys);
    if let Some(key) = written.find(|key| model_keys.current(key).is_none()) {
        let (reason, cause) = model_keys.why_not_current(key);
        let message = format!(
            "the internal topics of `streamsApplications` wait, since the EncryptionKey {key} {cause}"
        );
        return Err(NotReady::new(reason, message));
    }
    let mut keys = spec.grants.iter().flat_map(|grant| &grant.keys);
    match keys.find(|key| !model_keys.exists(key)) {
        Some(key) => Err(NotReady::new(
            "KeyNotFound",
            format!("create the EncryptionKey {key}; the grants are in force"),
        )),
        None => Ok(()),
    }
}

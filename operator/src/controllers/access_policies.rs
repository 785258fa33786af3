use topicveil_crds::Status;

use super::{Conditions, ReconcileContext};
use crate::kubernetes::Object;
use crate::model::{self, NotReady};

pub(super) fn status(object: &Object, context: &ReconcileContext) -> Status {
    let conditions = Conditions::of(object, context.now);
    Status {
        conditions: vec![conditions.ready("InForce", readiness(object, context))],
        last_valid_restriction: model::last_valid_restriction(object),
    }
}

fn readiness(object: &Object, context: &ReconcileContext) -> Result<(), NotReady> {
    let spec = model::access_policy(object).map_err(|problem| {
        let effect = "it grants nothing, and its `ungranted` still holds";
        NotReady::invalid(format!("{}; {effect}", problem.message))
    })?;
    let model_keys = &context.served.model.keys;
    let grants = spec.grants.iter();
    let streams = grants.filter(|grant| !grant.streams_applications.is_empty());
    let mut first_keys = streams.clone().filter_map(|grant| grant.keys.first());
    if let Some(key) =
        first_keys.find(|key| model_keys.spec(key).is_some_and(|it| it.subjects.is_some()))
    {
        let message = format!(
            "the internal topics of `streamsApplications` wait, since the EncryptionKey {key} has `subjects`, and state is no one person's: put another key first"
        );
        return Err(NotReady::new("KeyUnsuitable", message));
    }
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

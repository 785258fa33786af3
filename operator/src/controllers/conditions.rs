use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use topicveil_crds::Status;

use crate::kubernetes::{Fields, Object};
use crate::model::NotReady;

const READY: &str = "Ready";
const MAX_MESSAGE: usize = 2000;

/// Makes an object's next conditions. One that says the same as before is equal to the old one.
pub struct Conditions {
    previous: Vec<Condition>,
    generation: i64,
    now: Timestamp,
}

impl Conditions {
    pub fn of(object: &Object, now: Timestamp) -> Self {
        Self {
            previous: object.status::<Status>().conditions,
            generation: object.generation(),
            now,
        }
    }

    pub fn ready(&self, reason: &str, state: Result<(), NotReady>) -> Condition {
        self.condition(READY, reason, state)
    }

    /// True with `reason`, or false with the problem's.
    pub fn condition(&self, kind: &str, reason: &str, state: Result<(), NotReady>) -> Condition {
        match &state {
            Ok(()) => self.with_status(kind, "True", reason, ""),
            Err(problem) => self.with_status(kind, "False", problem.reason, &problem.message),
        }
    }

    pub fn unknown(&self, kind: &str, cause: &NotReady) -> Condition {
        self.with_status(kind, "Unknown", cause.reason, &cause.message)
    }

    /// The one that the object has, if it is about this version.
    pub fn unchanged(&self, kind: &str) -> Option<Condition> {
        let mut previous = self.previous.iter().filter(|it| it.type_ == kind);
        previous
            .find(|it| it.observed_generation == Some(self.generation))
            .cloned()
    }

    fn with_status(&self, kind: &str, status: &str, reason: &str, message: &str) -> Condition {
        let unchanged = self
            .previous
            .iter()
            .find(|it| it.type_ == kind && it.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.chars().take(MAX_MESSAGE).collect(),
            observed_generation: Some(self.generation),
            last_transition_time: unchanged
                .map_or(Time(self.now), |it| it.last_transition_time.clone()),
        }
    }
}

/// The object's `Ready` condition, if that is false.
pub fn not_ready(object: &Object) -> Option<Condition> {
    let conditions = object.status::<Status>().conditions;
    conditions
        .into_iter()
        .find(|it| it.type_ == READY && it.status == "False")
}

//! The types of Kubernetes that specs and statuses hold: its own, or plain ones without `kube`.

#[cfg(any(test, not(feature = "kube")))]
mod selector;

#[cfg(feature = "kube")]
pub use {
    k8s_openapi::api::core::v1::ResourceRequirements,
    k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector},
    kube::core::Selector,
};
// Only the operator looks inside a condition or a pod's resources.
#[cfg(not(feature = "kube"))]
pub use {
    selector::{LabelSelector, Selector},
    serde_json::{Value as Condition, Value as ResourceRequirements},
};

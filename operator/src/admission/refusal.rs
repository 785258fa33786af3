use std::fmt;

/// Why a request is refused. The name is the reason of the Kubernetes Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidAnnotation,
    InvalidResource,
    UnreadablePod,
    SecretNotReadable,
    ImmutableJob,
    ReservedName,
    HostNetwork,
    Windows,
    CannotCapture,
    AlteredMonitor,
    Privileged,
    Capability,
    SidecarUser,
    SidecarVolume,
    SharedProcesses,
    ForgedSidecar,
    MissingSidecar,
    ClusterUnreadable,
}

/// The message says what to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            reason: self,
            message: message.into(),
        }
    }

    pub fn refuse<T>(self, message: impl Into<String>) -> Result<T, Refusal> {
        Err(self.because(message))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.reason, self.message)
    }
}

/// Without the cluster's state there is no safe answer but no.
impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        Reason::ClusterUnreadable.because(format!(
            "the operator could not ask the API server, so try again: {error}"
        ))
    }
}

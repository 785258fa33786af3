//! What the webhook, the operator's Deployments and the processes inside pods agree on.

use crate::choice::choice;

choice!(Capture { Redirect => "redirect", Loopback => "loopback", });

/// `"true"` on a pod, its template or its workload asks for the sidecar.
pub const INJECT_ANNOTATION: &str = "topicveil.dev/inject";
/// Comma-separated names of KafkaConnections.
pub const CONNECTION_ANNOTATION: &str = "topicveil.dev/connection";
/// A Secret's name or, with several connections, comma-separated `connection=secret` pairs.
pub const CREDENTIALS_ANNOTATION: &str = "topicveil.dev/credentials";
/// A [`Capture`].
pub const CAPTURE_ANNOTATION: &str = "topicveil.dev/capture";
/// `"true"` on a namespace injects every pod in it, with no opt-out.
pub const ENFORCE_LABEL: &str = "topicveil.dev/enforce";
/// Set by the webhook on every injected pod, to the [`Capture`] in use.
pub const SIDECAR_LABEL: &str = "topicveil.dev/sidecar";
/// Set on a monitor's pods, to the name of their TopicMonitor.
pub const MONITOR_LABEL: &str = "topicveil.dev/monitor";

/// Runs `topicveil sidecar`.
pub const SIDECAR_CONTAINER: &str = "topicveil";
/// Runs `topicveil capture`, for [`Capture::Redirect`].
pub const CAPTURE_CONTAINER: &str = "topicveil-capture";
/// The sidecar's user and group.
pub const SIDECAR_UID: u32 = 15092;
/// Where redirected connections arrive, on loopback.
pub const REDIRECT_PORT: u16 = 15092;
/// Serves `/ready`, `/live` and `/metrics` in all three processes.
pub const ADMIN_PORT: u16 = 15093;

/// The audience of the projected service-account token.
pub const TOKEN_AUDIENCE: &str = "topicveil.dev";
pub const TOKEN_FOLDER: &str = "/var/run/topicveil/token";
pub const TOKEN_FILE: &str = "token";
/// Holds one folder for each connection that has credentials, named after the connection.
pub const CREDENTIALS_FOLDER: &str = "/var/run/topicveil/credentials";

/// Base URL of the control API.
pub const OPERATOR_URL_VARIABLE: &str = "TOPICVEIL_OPERATOR";
/// The operator's certificate authority, as PEM.
pub const OPERATOR_CA_VARIABLE: &str = "TOPICVEIL_OPERATOR_CA";
/// Comma-separated names of the KafkaConnections that the pod uses.
pub const CONNECTIONS_VARIABLE: &str = "TOPICVEIL_CONNECTIONS";
/// A [`Capture`].
pub const CAPTURE_VARIABLE: &str = "TOPICVEIL_CAPTURE";
/// For `topicveil monitor`: its `TopicMonitorSpec`, as JSON.
pub const MONITOR_SPEC_VARIABLE: &str = "TOPICVEIL_MONITOR";
/// For `topicveil monitor`: its consumer group.
pub const MONITOR_GROUP_VARIABLE: &str = "TOPICVEIL_GROUP";

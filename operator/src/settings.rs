/// How this installation is named, and what it puts into the pods it creates or injects.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The operator's own namespace: the only one whose Secrets it reads.
    pub namespace: String,
    /// Names the Service, the Lease and the webhook configurations.
    pub name: String,
    /// Tells this replica from the others.
    pub pod_name: String,
    pub image: String,
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<String>,
    /// `OTEL_*` variables for sidecars and monitors.
    pub telemetry: Vec<(String, String)>,
    /// The service account, of the operator's namespace, that may ask on behalf of its callers.
    pub data_service_account: Option<String>,
}

impl Settings {
    /// Where pods reach the control API.
    pub fn url(&self) -> String {
        format!("https://{}", self.host())
    }

    pub(crate) fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    /// The tracing settings of an environment that other pods may share. Headers and client keys
    /// are credentials, and stay with the operator.
    pub fn shared_telemetry(
        environment: impl Iterator<Item = (String, String)>,
    ) -> Vec<(String, String)> {
        let private = ["_SERVICE_NAME", "_HEADERS", "_CLIENT_KEY"];
        let mut shared: Vec<_> = environment
            .filter(|(name, _)| name.starts_with("OTEL_"))
            .filter(|(name, _)| !private.iter().any(|suffix| name.ends_with(suffix)))
            .collect();
        // Replicas must agree on the order, or each new leader would restart the monitors.
        shared.sort();
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collectors_credentials_are_not_passed_to_other_pods() {
        let names = [
            "OTEL_EXPORTER_OTLP_HEADERS",
            "HOME",
            "OTEL_EXPORTER_OTLP_ENDPOINT",
        ];
        let environment = names
            .into_iter()
            .map(|name| (name.to_owned(), "x".to_owned()));
        let shared = Settings::shared_telemetry(environment);
        assert_eq!(
            shared,
            [("OTEL_EXPORTER_OTLP_ENDPOINT".to_owned(), "x".to_owned())]
        );
    }
}

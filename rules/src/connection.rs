use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choice::choice;
use crate::glob::check_topic_name;
use crate::{SpecError, is_default};

/// The connection of whoever names no other.
pub const DEFAULT_CONNECTION: &str = "default";

/// How to reach one Kafka cluster and its schema registry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KafkaConnectionSpec {
    /// Brokers as `host:port`, written as the applications write them.
    pub bootstrap: Vec<String>,

    /// Further ports on which brokers listen. `redirect` capture covers these and those of
    /// `bootstrap`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,

    /// Present, even if empty: speak TLS to the brokers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<ConnectionTls>,

    /// A Secret in the operator's namespace with the login that the operator uses to publish
    /// events. It never leaves the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,

    /// Where the schemas of framed records are found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_registry: Option<SchemaRegistry>,

    /// The topic for sidecars' violation events. Omitted: they go to the operator's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub violations_topic: Option<String>,
    /// The topic for audit events. Omitted: they go to the operator's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit_topic: Option<String>,
}

/// Whom to trust. With neither field, the public certificate authorities.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConnectionTls {
    /// Certificate authorities, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,

    /// A Secret in the operator's namespace whose `ca.crt` holds them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SchemaRegistry {
    /// Base URL of a Confluent-compatible API; with an Apicurio framing, of Apicurio's own, such as
    /// `https://registry/apis/registry/v2`; with `glue`, `https://glue.REGION.amazonaws.com`.
    pub url: String,

    /// How records name their schema: `confluent` (default), `glue`, or `apicurio2` or `apicurio3`
    /// for the defaults of those serializers. `apicurioContentId` and `apicurioGlobalId` say
    /// outright which kind of ID a prefix holds, as the serializer's `use-id` does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub framing: Framing,

    /// With `glue`: the AWS region, if the URL does not name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,

    /// Whom to trust for an `https` URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<ConnectionTls>,

    /// A Secret in the operator's namespace with `username` and `password`, or `token`. With
    /// `glue`, `accessKeyId` and `secretAccessKey`; omitted, the operator's own AWS role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,
}

choice!(Framing {
    Confluent => "confluent",
    Apicurio2 => "apicurio2",
    Apicurio3 => "apicurio3",
    ApicurioContentId => "apicurioContentId",
    ApicurioGlobalId => "apicurioGlobalId",
    Glue => "glue",
});

/// Splits `host:port` or `[v6]:port`; the host comes back without brackets.
pub fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?,
        None if host.contains(':') => return None,
        None => host,
    };
    let in_host = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
    let port = port.parse().ok().filter(|&port| port != 0)?;
    (!host.is_empty() && host.chars().all(in_host)).then_some((host, port))
}

impl KafkaConnectionSpec {
    /// The ports of `bootstrap` and `ports`, in order and without repeats.
    pub fn all_ports(&self) -> Vec<u16> {
        let bootstrap = self
            .bootstrap
            .iter()
            .filter_map(|address| split_address(address));
        let mut ports: Vec<u16> = bootstrap
            .map(|(_, port)| port)
            .chain(self.ports.clone())
            .collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    pub fn check(&self) -> Result<(), SpecError> {
        if self.bootstrap.is_empty() {
            return Err(SpecError::new(
                "bootstrap",
                "list at least one broker as host:port",
            ));
        }
        for (index, address) in self.bootstrap.iter().enumerate() {
            if split_address(address).is_none() {
                let problem = format!(
                    "{address:?} is not host:port: give one broker in each list item, with no scheme"
                );
                return Err(SpecError::new(format!("bootstrap[{index}]"), problem));
            }
        }
        if self.ports.contains(&0) {
            return Err(SpecError::new("ports", "a port is between 1 and 65535"));
        }
        if let Some(topic) = &self.violations_topic {
            check_topic_name("violationsTopic", topic)?;
        }
        if let Some(topic) = &self.audit_topic {
            check_topic_name("auditTopic", topic)?;
        }
        self.tls.iter().try_for_each(|tls| tls.check("tls"))?;
        self.schema_registry
            .iter()
            .try_for_each(SchemaRegistry::check)
    }
}

impl SchemaRegistry {
    /// `region`, or the one in the name of Glue's public, FIPS or VPC endpoint.
    pub fn glue_region(&self) -> Option<&str> {
        self.region.as_deref().or_else(|| {
            let host = self.url.split_once("://")?.1.split(['/', ':']).next()?;
            let labels = host.split('.');
            let region = labels
                .skip_while(|it| !matches!(*it, "glue" | "glue-fips"))
                .nth(1);
            region.filter(|it| is_region(it))
        })
    }

    fn check(&self) -> Result<(), SpecError> {
        let path = "schemaRegistry.url";
        let Some(("http" | "https", rest)) = self.url.split_once("://") else {
            return Err(SpecError::new(path, "start it with http:// or https://"));
        };
        if rest.contains('@') {
            return Err(SpecError::new(
                path,
                "move the login out of the URL, to credentialsSecret",
            ));
        }
        let path = "schemaRegistry.region";
        if self.framing != Framing::Glue && self.region.is_some() {
            return Err(SpecError::new(path, "it is only for `framing: glue`"));
        }
        if self.framing == Framing::Glue && !self.glue_region().is_some_and(is_region) {
            return Err(SpecError::new(
                path,
                "give Glue's region, such as eu-west-1",
            ));
        }
        self.tls
            .iter()
            .try_for_each(|tls| tls.check("schemaRegistry.tls"))
    }
}

fn is_region(name: &str) -> bool {
    let in_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.chars().all(in_name) && name.contains('-') && name.ends_with(|c: char| c.is_ascii_digit())
}

impl ConnectionTls {
    fn check(&self, path: &str) -> Result<(), SpecError> {
        match (&self.ca, &self.ca_secret) {
            (Some(_), Some(_)) => Err(SpecError::new(path, "give `ca` or `caSecret`, not both")),
            (Some(pem), None) if !pem.contains("-----BEGIN CERTIFICATE-----") => {
                Err(SpecError::new(
                    format!("{path}.ca"),
                    "give PEM text, not base64 or a file name",
                ))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_one_host_and_one_port() {
        assert_eq!(split_address("kafka.svc:9092"), Some(("kafka.svc", 9092)));
        assert_eq!(split_address("[::1]:9092"), Some(("::1", 9092)));
        for bad in [
            "kafka",
            ":9092",
            "a:1,b:2",
            "PLAINTEXT://a:1",
            "a:0",
            "a:70000",
            "::1:9092",
        ] {
            assert_eq!(split_address(bad), None, "{bad}");
        }
    }

    #[test]
    fn glue_needs_a_region_from_its_url_or_beside_it() {
        for (url, given, region) in [
            (
                "https://glue.eu-west-1.amazonaws.com",
                None,
                Some("eu-west-1"),
            ),
            (
                "https://glue-fips.us-gov-west-1.amazonaws.com/",
                None,
                Some("us-gov-west-1"),
            ),
            (
                "https://vpce-1-a.glue.us-east-2.vpce.amazonaws.com",
                None,
                Some("us-east-2"),
            ),
            (
                "http://glue.test.svc:5000",
                Some("eu-west-1"),
                Some("eu-west-1"),
            ),
            ("http://glue.test.svc:5000", None, None),
        ] {
            let registry = SchemaRegistry {
                url: url.into(),
                framing: Framing::Glue,
                region: given.map(Into::into),
                ..Default::default()
            };
            assert_eq!(registry.glue_region(), region, "{url}");
            assert_eq!(registry.check().is_ok(), region.is_some(), "{url}");
        }
    }

    #[test]
    fn a_password_in_the_registry_url_is_refused_without_repeating_it() {
        let registry = SchemaRegistry {
            url: "https://u:hunter2@r".into(),
            ..Default::default()
        };
        let message = registry.check().unwrap_err().to_string();
        assert!(message.contains("credentialsSecret") && !message.contains("hunter2"));
    }
}

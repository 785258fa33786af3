//! Conditions that say whether the topics, service accounts and namespaces that a resource names
//! exist. A misspelt one is valid and does nothing, so `Ready` would never show it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use topicveil_backends::TopicPresence;
use topicveil_rules::{DEFAULT_CONNECTION, glob_matches};

use super::topic_checks::Answer;
use super::{Conditions, Controllers, ReconcileContext};
use crate::kubernetes::{Fields, Kind, Object};
use crate::model::{self, Model, NotReady};
use crate::status::{NAMESPACES_FOUND, SERVICE_ACCOUNTS_FOUND, TOPICS_FOUND};

/// So that one resource cannot take all the time that there is for asking the brokers.
pub(super) const MAX_CHECKED_TOPICS: usize = 100;

/// The topics and globs in a resource's spec.
#[derive(Default)]
pub(super) struct NamedTopics {
    /// Rules and grants hold on every connection.
    connection: Option<String>,
    /// Each with the field that names it.
    pub patterns: Vec<(&'static str, String)>,
}

impl NamedTopics {
    pub fn connections<'a>(&self, model: &'a Model) -> Vec<&'a str> {
        let all = model.connections.keys().map(String::as_str);
        all.filter(|name| self.connection.as_deref().is_none_or(|it| it == *name))
            .collect()
    }
}

pub(super) fn named_topics(kind: Kind, object: &Object) -> NamedTopics {
    let spec = &object.data["spec"];
    let connection = match kind {
        Kind::KafkaConnection => Some(object.name()),
        Kind::TopicMonitor => spec["connection"].as_str().or(Some(DEFAULT_CONNECTION)),
        _ => None,
    };
    let listed = spec["topics"].as_array().into_iter().flatten();
    let of_events = ["violationsTopic", "auditTopic"].map(|field| (field, &spec[field]));
    let patterns = listed
        .map(|it| ("topics", it))
        .chain(of_events)
        .filter_map(|(field, it)| Some((field, it.as_str()?.to_owned())))
        // An invalid one is the business of `Ready`.
        .filter(|(_, it)| topicveil_rules::check_topic_globs(std::slice::from_ref(it)).is_ok());
    NamedTopics {
        connection: connection.map(str::to_owned),
        patterns: patterns.collect(),
    }
}

#[derive(Debug, PartialEq)]
enum Finding {
    Found,
    Missing(NotReady),
    NotChecked(NotReady),
    Pending,
}

impl Controllers {
    /// Each is left out if the resource names nothing of its sort.
    pub(super) fn reference_conditions(
        &self,
        kind: Kind,
        object: &Object,
        context: &ReconcileContext,
    ) -> Vec<Condition> {
        let (model, named) = (&context.served.model, named_topics(kind, object));
        let answer =
            |connection: &str, pattern: &str| self.topic_checks.answer(connection, pattern);
        let topics = match named.patterns.len() {
            0 => None,
            1..=MAX_CHECKED_TOPICS => Some(find_topics(
                &named.patterns,
                &named.connections(model),
                answer,
            )),
            _ => Some(Finding::NotChecked(NotReady::new(
                "TooManyTopics",
                format!("it names over {MAX_CHECKED_TOPICS} topics: use globs, or split it"),
            ))),
        };
        let findings = [
            (TOPICS_FOUND, topics),
            (SERVICE_ACCOUNTS_FOUND, self.find_accounts(kind, object)),
            (NAMESPACES_FOUND, self.find_namespaces(kind, object, model)),
        ];
        let conditions = Conditions::of(object, context.now);
        let condition = |(name, finding): (&str, Option<Finding>)| {
            Some(match finding? {
                Finding::Found => conditions.condition(name, "Found", Ok(())),
                Finding::Missing(problem) => conditions.condition(name, "Found", Err(problem)),
                Finding::NotChecked(cause) => conditions.unknown(name, &cause),
                // A new leader leaves what the last one found, until it has asked too.
                Finding::Pending => conditions.unchanged(name).unwrap_or_else(|| {
                    let message = "the operator has yet to ask the brokers about its topics";
                    conditions.unknown(name, &NotReady::new("Pending", message))
                }),
            })
        };
        findings.into_iter().filter_map(condition).collect()
    }

    fn find_accounts(&self, kind: Kind, object: &Object) -> Option<Finding> {
        let spec = (kind == Kind::AccessPolicy).then(|| model::access_policy(object).ok())??;
        let mut all = None;
        let mut exists = |entry: &str| {
            let (namespace, name) = entry.split_once('/').unwrap_or_default();
            if !name.contains(['*', '?']) {
                return self
                    .store
                    .get(Kind::ServiceAccount, namespace, name)
                    .is_some();
            }
            // They are ordered by namespace.
            let all = all.get_or_insert_with(|| self.store.all(Kind::ServiceAccount));
            let own = all[all.partition_point(|it| it.namespace() < Some(namespace))..].iter();
            own.take_while(|it| it.namespace() == Some(namespace))
                .any(|it| glob_matches(name, it.name()))
        };
        let mut missing = Vec::new();
        for (index, grant) in spec.grants.iter().enumerate() {
            let entries = grant.service_accounts.iter().filter(|it| !exists(it));
            missing.extend(entries.map(|entry| format!("{entry} (grants[{index}])")));
        }
        let message = format!(
            "no service account matches {}: correct the name, or create the account",
            missing.join(", ")
        );
        (!spec.grants.is_empty()).then(|| match missing.is_empty() {
            true => Finding::Found,
            false => Finding::Missing(NotReady::new("ServiceAccountNotFound", message)),
        })
    }

    fn find_namespaces(&self, kind: Kind, object: &Object, model: &Model) -> Option<Finding> {
        if kind != Kind::ClusterPiiRule || object.data["spec"]["namespaceSelector"].is_null() {
            return None;
        }
        let version = model.rule_set(None, object.name())?.in_force.as_ref()?;
        let namespaces = self.store.all(Kind::Namespace);
        let mut labels = namespaces.iter().flat_map(|it| &it.metadata.labels);
        let message = "namespaceSelector matches no namespace, so the rules cover no workload: \
                       correct it, or label a namespace";
        Some(match labels.any(|it| version.selects(it)) {
            true => Finding::Found,
            false => Finding::Missing(NotReady::new("SelectorMatchesNothing", message)),
        })
    }
}

/// A topic is missing only if every connection says so.
fn find_topics(
    patterns: &[(&str, String)],
    connections: &[&str],
    answer: impl Fn(&str, &str) -> Answer,
) -> Finding {
    let not_checked = |message| Finding::NotChecked(NotReady::new("TopicsNotChecked", message));
    if connections.is_empty() {
        return not_checked("there is no KafkaConnection to ask about its topics".to_owned());
    }
    let (mut missing, mut doubt) = (Vec::new(), None);
    for (field, pattern) in patterns {
        let answers: Vec<_> = connections
            .iter()
            .map(|it| (it, answer(it, pattern)))
            .collect();
        let saying = |wanted| answers.iter().find(|it| it.1 == wanted).map(|it| it.0);
        if saying(Answer::Known(TopicPresence::Present)).is_some() {
            continue;
        } else if saying(Answer::Pending).is_some() {
            return Finding::Pending;
        } else if let Some(connection) = saying(Answer::Unreachable) {
            doubt.get_or_insert(format!(
                "{pattern} may not exist: the operator cannot list the topics of the KafkaConnection \
                 {connection}; let it reach the brokers, and give it a `credentialsSecret` if they need a login"
            ));
        } else if let Some(connection) = saying(Answer::Known(TopicPresence::Hidden)) {
            doubt.get_or_insert(format!(
                "{pattern} may not exist: allow the login of the KafkaConnection {connection} to describe it"
            ));
        } else {
            missing.push(format!("{pattern} (`{field}`)"));
        }
    }
    if missing.is_empty() {
        return doubt.map_or(Finding::Found, not_checked);
    }
    let message = format!(
        "no topic matches {}: correct the name, or create the topic",
        missing.join(", ")
    );
    Finding::Missing(NotReady::new("TopicNotFound", message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(second: Answer) -> &'static str {
        let answer = |connection: &str, _: &str| match connection {
            "first" => Answer::Known(TopicPresence::Absent),
            _ => second,
        };
        match find_topics(&[("topics", "a".into())], &["first", "second"], answer) {
            Finding::Found => "Found",
            Finding::Pending => "Pending",
            Finding::Missing(it) | Finding::NotChecked(it) => it.reason,
        }
    }

    #[test]
    fn a_topic_is_missing_only_if_every_connection_says_so() {
        use TopicPresence::*;
        assert_eq!(reason(Answer::Known(Absent)), "TopicNotFound");
        assert_eq!(reason(Answer::Known(Present)), "Found");
        assert_eq!(reason(Answer::Known(Hidden)), "TopicsNotChecked");
        assert_eq!(reason(Answer::Unreachable), "TopicsNotChecked");
        assert_eq!(reason(Answer::Pending), "Pending");
    }
}

//! Which rules and grants apply to a topic, and why the others do not.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use topicveil_api::{Policy, grants_of};
use topicveil_backends::{DirectOptions, Selection};
use topicveil_crds::Resource;
use topicveil_rules::{
    AccessPolicySpec, Action, DEFAULT_KEY, Grant, KeyUse, OnUnreadable, Rule, Ungranted,
    topics_match,
};

use crate::Stage;

/// Its lists are ordered by name, so that it does not depend on where the resources came from.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub topic: String,
    pub workload: Option<String>,
    pub purpose: Option<String>,
    /// In order of precedence.
    pub rule_sets: Vec<RuleSetEntry>,
    pub grants: Vec<GrantEntry>,
    /// What a reader gets where it has no grant.
    pub ungranted: Ungranted,
    /// Those that the topic's rules or grants name.
    pub keys: Vec<KeyEntry>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<Stage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<Stage>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleSetEntry {
    pub kind: &'static str,
    pub name: String,
    pub applies: bool,
    pub reason: String,
    pub dry_run: bool,
    pub on_unreadable: OnUnreadable,
    /// Empty unless it applies.
    pub rules: Vec<RuleEntry>,
    pub processors: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RuleEntry {
    /// As findings and events give it.
    pub name: String,
    #[serde(flatten)]
    pub rule: Rule,
}

#[derive(Debug, Serialize)]
pub struct GrantEntry {
    /// The AccessPolicy's name and the grant's index.
    pub name: String,
    pub applies: bool,
    pub reason: String,
    #[serde(flatten)]
    pub grant: Grant,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyEntry {
    pub name: String,
    pub deterministic: bool,
    pub decrypters: Vec<Decrypter>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Decrypter {
    /// Empty for a user or a group, who decrypt through the data service.
    pub service_account: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Empty means any.
    pub purposes: Vec<String>,
    pub grant: String,
    /// If not, its sidecar opens nothing here. It is given the key all the same.
    pub covers_topic: bool,
}

impl Decrypter {
    /// `shop/billing`, `user:ann` or `group:payroll`.
    pub fn who(&self) -> String {
        match (&self.user, &self.group) {
            (Some(user), _) => format!("user:{user}"),
            (_, Some(group)) => format!("group:{group}"),
            _ => self.service_account.clone(),
        }
    }
}

/// Each with only its name.
fn grantees(grant: &Grant) -> impl Iterator<Item = Decrypter> {
    let accounts = grant.service_accounts.iter().map(|it| Decrypter {
        service_account: it.clone(),
        ..Decrypter::default()
    });
    let users = grant.users.iter().map(|it| Decrypter {
        user: Some(it.clone()),
        ..Decrypter::default()
    });
    let groups = grant.groups.iter().map(|it| Decrypter {
        group: Some(it.clone()),
        ..Decrypter::default()
    });
    accounts.chain(users).chain(groups)
}

type Policies<'a> = BTreeMap<&'a str, &'a AccessPolicySpec>;

pub fn explain(options: &DirectOptions, topic: &str) -> Explanation {
    let documents = options.manifests.documents.iter();
    let policies = documents.filter_map(|it| match &it.resource {
        Resource::AccessPolicy(spec) => Some((it.name.as_str(), spec)),
        _ => None,
    });
    let policies: Policies = policies.collect();
    let on_topic = policies
        .values()
        .filter(|it| topics_match(&it.topics, topic));
    let streams_owner = streams_owner(options, &policies, topic);

    let mut selections = options.select(&options.manifests);
    selections.sort_by_cached_key(|it| (it.document.resource.kind(), it.document.full_name()));
    let entry = |it| rule_set_entry(it, topic, streams_owner.as_deref());
    let rule_sets: Vec<_> = selections.iter().filter_map(entry).collect();
    let mut explanation = Explanation {
        topic: topic.into(),
        workload: options.workload.as_ref().map(ToString::to_string),
        purpose: options.purpose.clone(),
        rule_sets,
        grants: grant_entries(options, &policies, topic),
        ungranted: on_topic.map(|it| it.ungranted).max().unwrap_or_default(),
        keys: key_entries(options, &selections, &policies, topic),
        notes: Vec::new(),
        stored: None,
        read: None,
    };
    explanation.notes = match streams_owner {
        Some(application) => vec![format!(
            "{topic} holds state of the Streams application {application}, so its values are encrypted whole with the grant's first key"
        )],
        None => notes(options, &selections, &explanation),
    };
    explanation
}

fn streams_owner(options: &DirectOptions, policies: &Policies, topic: &str) -> Option<String> {
    let specs = Vec::from_iter(policies.values().map(|&it| it.clone()));
    let policy = Policy {
        grants: grants_of(
            &specs,
            options.workload.as_ref()?,
            options.purpose.as_deref(),
        ),
        ..Policy::default()
    };
    Some(policy.streams_state(topic, &[])?.0.into())
}

fn rule_set_entry(
    selection: &Selection,
    topic: &str,
    streams_owner: Option<&str>,
) -> Option<RuleSetEntry> {
    let (document, spec) = (selection.document, selection.document.resource.rule_set()?);
    let (applies, reason) = match streams_owner {
        _ if !topics_match(&spec.topics, topic) => {
            (false, format!("its topics are {}", spec.topics.join(", ")))
        }
        Some(owner) if selection.applies => (false, format!("the topic is {owner}'s own state")),
        _ => (selection.applies, selection.reason.clone()),
    };
    let name = document.full_name();
    let rules = spec.rules.iter().enumerate().filter(|_| applies);
    let rules = rules.map(|(index, rule)| RuleEntry {
        name: format!("{name}[{index}]"),
        rule: rule.clone(),
    });
    let processors = spec.processors.iter().filter(|_| applies);
    Some(RuleSetEntry {
        kind: document.resource.kind(),
        rules: rules.collect(),
        processors: processors.map(|it| it.name.clone()).collect(),
        dry_run: spec.dry_run,
        on_unreadable: spec.unreadable_action(),
        name,
        applies,
        reason,
    })
}

fn all_grants<'a>(
    policies: &'a Policies,
) -> impl Iterator<Item = (String, &'a AccessPolicySpec, &'a Grant)> {
    policies.iter().flat_map(|(name, &policy)| {
        let grants = policy.grants.iter().enumerate();
        grants.map(move |(index, grant)| (format!("{name}[{index}]"), policy, grant))
    })
}

fn grant_entries(options: &DirectOptions, policies: &Policies, topic: &str) -> Vec<GrantEntry> {
    let entry = |(name, policy, grant): (String, &AccessPolicySpec, &Grant)| {
        let accounts = Vec::from_iter(grantees(grant).map(|it| it.who()));
        let accounts = match accounts.is_empty() {
            true => "nobody".into(),
            false => accounts.join(", "),
        };
        let purposes = grant.purposes.join(" or ");
        let has_purpose = grant.purposes.is_empty()
            || (options.purpose.as_ref()).is_some_and(|it| grant.purposes.contains(it));
        let (applies, reason) = match &options.workload {
            _ if !topics_match(&policy.topics, topic) => (
                false,
                format!("its topics are {}", policy.topics.join(", ")),
            ),
            Some(it) if !it.is_named_by(grant) => (false, format!("it is for {accounts}")),
            Some(_) if !has_purpose => (false, format!("it takes the purpose {purposes}")),
            _ if purposes.is_empty() => (true, format!("it is for {accounts}")),
            _ => (
                true,
                format!("it is for {accounts}, with the purpose {purposes}"),
            ),
        };
        GrantEntry {
            name,
            applies,
            reason,
            grant: grant.clone(),
        }
    };
    all_grants(policies).map(entry).collect()
}

/// Any namespace's rules count, since a reader meets what all of them wrote.
fn key_entries(
    options: &DirectOptions,
    selections: &[Selection],
    policies: &Policies,
    topic: &str,
) -> Vec<KeyEntry> {
    let mut keys = BTreeMap::<String, Vec<Decrypter>>::new();
    let specs = selections
        .iter()
        .filter_map(|it| it.document.resource.rule_set());
    for spec in specs.filter(|it| topics_match(&it.topics, topic)) {
        let decrypting = spec.key_uses().filter(|it| it.1 != KeyUse::Pseudonyms);
        keys.extend(decrypting.map(|it| (it.0.into(), Vec::new())));
    }
    for (_, _, grant) in all_grants(policies).filter(|it| topics_match(&it.1.topics, topic)) {
        keys.extend(grant.keys.iter().map(|it| (it.clone(), Vec::new())));
    }
    for (name, policy, grant) in all_grants(policies) {
        for key in &grant.keys {
            let decrypter = |grantee| Decrypter {
                purposes: grant.purposes.clone(),
                grant: name.clone(),
                covers_topic: topics_match(&policy.topics, topic),
                ..grantee
            };
            if let Some(decrypters) = keys.get_mut(key) {
                decrypters.extend(grantees(grant).map(decrypter));
            }
        }
    }
    let declared = declared_keys(options);
    let entry = |(name, decrypters): (String, _)| KeyEntry {
        deterministic: declared.get(name.as_str()) == Some(&true),
        name,
        decrypters,
    };
    keys.into_iter().map(entry).collect()
}

/// Whether each is deterministic.
fn declared_keys(options: &DirectOptions) -> BTreeMap<&str, bool> {
    let documents = options.manifests.documents.iter();
    let keys = documents.filter_map(|it| match &it.resource {
        Resource::EncryptionKey(spec) => Some((it.name.as_str(), spec.deterministic)),
        _ => None,
    });
    keys.collect()
}

fn notes(options: &DirectOptions, selections: &[Selection], so_far: &Explanation) -> Vec<String> {
    let topic = &so_far.topic;
    let mut notes = Vec::new();
    let acts = |set: &RuleSetEntry| {
        let rules = set.rules.iter().map(|it| &it.rule);
        let mut written = rules.filter(|it| it.direction == Default::default());
        !set.dry_run
            && (written.any(|it| it.action != Action::Report) || !set.processors.is_empty())
    };
    let acting = selections
        .iter()
        .zip(&so_far.rule_sets)
        .filter(|it| acts(it.1));
    let namespaces = acting.map(|it| it.0.document.namespace.as_deref());
    match (
        namespaces.collect::<Option<BTreeSet<_>>>(),
        options.selected_namespace(),
    ) {
        (Some(none), own) if none.is_empty() => notes.push(format!(
            "no rule changes or refuses what {} writes to {topic}: it is stored as it is sent",
            own.map_or("a workload".into(), |it| format!("a workload of {it}"))
        )),
        (Some(namespaces), None) if options.workload.is_none() => notes.push(format!(
            "only writers in {} are covered: others store what they send. Name one with --workload",
            Vec::from_iter(namespaces).join(", ")
        )),
        _ => {}
    }
    let declared = declared_keys(options);
    for key in &so_far.keys {
        if key.name != DEFAULT_KEY && !declared.contains_key(key.name.as_str()) {
            let name = &key.name;
            notes.push(format!(
                "no EncryptionKey is named {name}: in a cluster, its writers wait until one is"
            ));
        }
    }
    notes
}

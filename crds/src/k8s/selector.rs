//! Label selectors for a build without kube. A test holds them to kube's own.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Labels;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: Option<Labels>,
    pub match_expressions: Option<Vec<Requirement>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Option<BTreeSet<String>>,
}

/// A [`LabelSelector`] that is valid.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug)]
enum Test {
    Equals(String),
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
}

#[derive(Debug)]
pub struct InvalidSelector(pub String);

impl TryFrom<LabelSelector> for Selector {
    type Error = InvalidSelector;

    fn try_from(selector: LabelSelector) -> Result<Self, InvalidSelector> {
        let labels = selector.match_labels.into_iter().flatten();
        let mut tests = Vec::from_iter(labels.map(|(key, it)| (key, Test::Equals(it))));
        for it in selector.match_expressions.into_iter().flatten() {
            let test = match (it.operator.as_str(), it.values) {
                ("In", Some(values)) => Test::In(values),
                ("NotIn", Some(values)) => Test::NotIn(values),
                ("Exists", _) => Test::Exists,
                ("DoesNotExist", _) => Test::DoesNotExist,
                _ => {
                    let cure = "use In or NotIn with `values`, or Exists or DoesNotExist";
                    return Err(InvalidSelector(cure.into()));
                }
            };
            tests.push((it.key, test));
        }
        Ok(Self(tests))
    }
}

impl Selector {
    pub fn selects_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels.get(key);
            match test {
                Test::Equals(wanted) => value == Some(wanted),
                Test::In(values) => value.is_some_and(|it| values.contains(it)),
                Test::NotIn(values) => value.is_none_or(|it| !values.contains(it)),
                Test::Exists => value.is_some(),
                Test::DoesNotExist => value.is_none(),
            }
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.iter().cloned()).join(",");
        let tests = self.0.iter().map(|(key, test)| match test {
            Test::Equals(value) => format!("{key}={value}"),
            Test::In(values) => format!("{key} in ({})", list(values)),
            Test::NotIn(values) => format!("{key} notin ({})", list(values)),
            Test::Exists => key.clone(),
            Test::DoesNotExist => format!("!{key}"),
        });
        f.write_str(&Vec::from_iter(tests).join(","))
    }
}

#[cfg(all(test, feature = "kube"))]
mod tests {
    use kube::core::SelectorExt;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::k8s;

    fn selectors() -> Vec<Value> {
        let mut all = vec![json!({}), json!({"matchLabels": {"a": "x", "b": "y"}})];
        for operator in ["In", "NotIn", "Exists", "DoesNotExist", "in", ""] {
            for values in [json!(null), json!([]), json!(["y", "x"])] {
                let tests = json!([{"key": "a", "operator": operator, "values": values}]);
                all.push(json!({"matchExpressions": tests}));
                all.push(json!({"matchExpressions": tests, "matchLabels": {"b": "y"}}));
            }
        }
        all
    }

    #[test]
    fn a_selector_means_and_reads_the_same_with_and_without_kube() {
        let namespaces = json!([{}, {"a": "x"}, {"a": "z", "b": "y"}, {"a": "x", "b": "y"}]);
        let namespaces: Vec<Labels> = from_value(namespaces).unwrap();
        for written in selectors() {
            let ours: LabelSelector = from_value(written.clone()).unwrap();
            let theirs: k8s::LabelSelector = from_value(written.clone()).unwrap();
            match (Selector::try_from(ours), k8s::Selector::try_from(theirs)) {
                (Ok(ours), Ok(theirs)) => {
                    assert_eq!(ours.to_string(), theirs.to_string());
                    assert_eq!(ours.selects_all(), theirs.selects_all());
                    for labels in &namespaces {
                        assert_eq!(ours.matches(labels), theirs.matches(labels), "{written}");
                    }
                }
                (Err(InvalidSelector(cure)), Err(_)) => assert!(cure.starts_with("use In")),
                _ => panic!("only one of them accepts {written}"),
            }
        }
    }
}

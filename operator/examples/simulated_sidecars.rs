//! Many sidecars' worth of control traffic, for `make bench-scale`.
//!
//! Usage: `simulated_sidecars URL CA_FILE TOKEN_FOLDER RULE`. Each token becomes a real operator
//! client, with its own TLS connection, that parses each policy and reports what it holds. When
//! all hold a generation of the ClusterPiiRule `RULE`, their arrival times are printed as a line.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use topicveil_api::{Control, HeldRuleSet, OperatorClient, Report};

const REPORT_INTERVAL: Duration = Duration::from_secs(30);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, authority, tokens, rule] = &arguments[..] else {
        return Err("usage: simulated_sidecars URL CA_FILE TOKEN_FOLDER RULE".into());
    };
    let authority = std::fs::read_to_string(authority)?;
    let (sender, mut arrivals) = mpsc::unbounded_channel();
    let mut count = 0;
    for token in std::fs::read_dir(tokens)? {
        let client =
            OperatorClient::new(url, &authority, token?.path(), vec!["default".into()], None)?;
        tokio::spawn(simulate(client, rule.clone(), sender.clone()));
        count += 1;
    }
    let mut waves = BTreeMap::<i64, Vec<f64>>::new();
    while let Some((generation, time)) = arrivals.recv().await {
        let wave = waves.entry(generation).or_default();
        wave.push(time.as_duration().as_secs_f64());
        if wave.len() == count {
            println!(
                "{}",
                serde_json::json!({"generation": generation, "arrivals": wave})
            );
        }
    }
    Ok(())
}

async fn simulate(
    client: Arc<OperatorClient>,
    rule: String,
    arrivals: mpsc::UnboundedSender<(i64, Timestamp)>,
) {
    let mut policies = client.policies();
    let mut held = 0;
    loop {
        let policy = policies.borrow_and_update().clone();
        if let Some(policy) = policy {
            if let Some(set) = policy
                .rule_sets
                .iter()
                .find(|set| set.name == rule && set.generation > held)
            {
                held = set.generation;
                let _ = arrivals.send((held, Timestamp::now()));
            }
            tokio::time::sleep(Report::delay()).await;
            let rule_sets = policy.rule_sets.iter().map(|set| HeldRuleSet {
                name: set.name.clone(),
                cluster: set.cluster,
                generation: set.generation,
                seen_rules: vec![0],
            });
            let report = Report {
                version: "simulated".into(),
                rule_sets: rule_sets.collect(),
                ..Default::default()
            };
            if let Err(error) = client.report(&report).await {
                eprintln!("{error}");
            }
        }
        let _ = tokio::time::timeout(REPORT_INTERVAL, policies.changed()).await;
    }
}

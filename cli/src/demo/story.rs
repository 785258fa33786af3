//! The steps. Each checks what it shows, and fails the demo if that does not hold.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use topicveil_api::Violation;
use topicveil_rules::{Action, Direction, Encrypt};

use topicveil_monitor::discovery;
use topicveil_monitor::verify::{Verdict, Verification};

use super::clients::PATIENCE;
use super::customer::Customer;
use super::narrator::Narrator;
use super::refusal;
use super::world::{
    CARD_FIELD, COPY, MEMBERS, MONITOR_EVENTS, PROXY_EVENTS, REWRITTEN, SOURCE, TICKETS, World,
};

pub async fn tell(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    report(world, narrator).await?;
    encrypt(world, narrator).await?;
    block(world, narrator).await?;
    bypass(world, narrator).await?;
    discover(world, narrator).await?;
    verify(world, narrator).await?;
    erase(world, narrator).await
}

/// One record, as each party got it.
struct Journey {
    stored: Customer,
    copied: Customer,
    consumed: Customer,
}

/// Follows the record that was last written to the first topic.
async fn follow(world: &World) -> Result<Journey> {
    let stored = world.outside_reader.next_customer().await?;
    let copied = world.copier.0.next_customer().await?;
    world.copier.1.send(COPY, &copied).await?;
    Ok(Journey {
        stored,
        copied,
        consumed: world.consumer.next_customer().await?,
    })
}

fn is_about(event: &Violation, topic: &str, field: &str) -> bool {
    event.topic == topic && event.violation.field == field
}

async fn report(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    narrator.step("Rules that only report: traffic is untouched, and each match is an event")?;
    let rules = world.rules();
    let fields: Vec<&str> = rules
        .iter()
        .filter_map(|rule| rule.field.as_deref())
        .collect();
    for (rule, field) in rules.iter().zip(&fields) {
        let test = rule.regex.as_deref().unwrap_or(rule.match_type.name());
        narrator.row("rule", format_args!("{field}: {test}"))?;
    }
    let customer = Customer::new(1, "Michael", "Jordan", "4111111111111111");
    world.producer.send(SOURCE, &customer).await?;
    narrator.row("producer writes", &customer)?;
    let Journey {
        stored, consumed, ..
    } = follow(world).await?;
    ensure!(
        stored == customer && consumed == customer,
        "a rule that only reports changed a record"
    );
    narrator.row("broker stores", stored)?;

    narrator.say(format_args!("\n   The proxies report to {PROXY_EVENTS}:"))?;
    for topic in [SOURCE, COPY] {
        for field in &fields {
            let is_write = |event: &Violation| event.direction == Direction::Produce;
            let event = world
                .proxy_events
                .find(|it| is_about(it, topic, field) && is_write(it))
                .await?;
            narrator.event(
                event
                    .client_id
                    .as_deref()
                    .context("an event names no client")?,
                &event,
            )?;
        }
    }
    Ok(())
}

async fn encrypt(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    narrator.step("The card rule is changed to `encrypt`, and nothing is restarted")?;
    let customer = Customer::new(2, "Terry", "Smith", "4012888888881881");
    let edited = Instant::now();
    world.set_card_action(Action::Encrypt).await?;
    world.producer.send(SOURCE, &customer).await?;
    let elapsed = edited.elapsed().as_millis();
    narrator.row(
        "producer writes",
        format_args!("{customer}  ({elapsed} ms after the edit)"),
    )?;

    let Journey {
        stored,
        copied,
        consumed,
    } = follow(world).await?;
    let is_sealed = stored.card().starts_with("tv1:") && !stored.card().contains(customer.card());
    ensure!(is_sealed, "the broker stores the card in clear");
    narrator.row("broker stores", &stored)?;
    ensure!(
        copied == stored,
        "the copier has no grant, and did not get the stored ciphertext"
    );
    narrator.row("copier reads", format_args!("{copied}  (no grant)"))?;
    ensure!(
        consumed == customer,
        "the granted consumer did not get the original"
    );
    narrator.row(
        "consumer reads",
        format_args!("{consumed}  (granted by an AccessPolicy)"),
    )?;
    Ok(())
}

async fn block(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    narrator.step("Changed to `block`, it fails the send")?;
    world.set_card_action(Action::Block).await?;
    let customer = Customer::new(3, "Ada", "Lovelace", "4242424242424242");
    narrator.row("producer writes", &customer)?;
    let error = world
        .producer
        .send(SOURCE, &customer)
        .await
        .err()
        .context("the send succeeded")?;
    let code = error
        .downcast_ref()
        .and_then(KafkaError::rdkafka_error_code);
    let code = code
        .filter(|&code| code == RDKafkaErrorCode::InvalidRecord)
        .ok_or(error)?;
    narrator.row("producer gets", format_args!("{code:?}"))?;

    let asking = refusal::reason(&world.producer_bootstrap, SOURCE, customer.encode()?);
    let reason = tokio::time::timeout(PATIENCE, asking).await??;
    let event = world
        .proxy_events
        .find(|event| event.action == Action::Block)
        .await?;
    let is_helpful = reason.contains(&event.rule) && reason.contains(CARD_FIELD);
    ensure!(
        is_helpful,
        "the refusal does not name the rule and the field"
    );
    ensure!(
        !reason.contains(customer.card()),
        "the refusal repeats the card"
    );
    narrator.row("with the reason", reason)?;
    Ok(())
}

async fn bypass(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    narrator.step("A writer with no proxy gets through, and the monitor catches it")?;
    let customer = Customer::new(4, "Grace", "Hopper", "4000056655665556");
    let delivery = world.outside_writer.send(SOURCE, &customer).await?;
    let (partition, offset) = (delivery.partition, delivery.offset);
    narrator.row(
        "outsider writes",
        format_args!("{customer}  to {SOURCE}[{partition}]@{offset}"),
    )?;
    let stored = world.outside_reader.next_customer().await?;
    ensure!(stored == customer, "the blocked record reached the broker");

    narrator.say(format_args!(
        "\n   The monitor reports to {MONITOR_EVENTS}:"
    ))?;
    let is_bypass =
        |event: &Violation| (event.partition, event.offset) == (partition, Some(offset));
    let events = &mut world.monitor_events;
    for topic in [SOURCE, COPY] {
        let event = events
            .find(|it| is_about(it, topic, CARD_FIELD) && !is_bypass(it))
            .await?;
        narrator.event("from step 1", &event)?;
    }
    let event = events
        .find(|it| is_about(it, SOURCE, CARD_FIELD) && is_bypass(it))
        .await?;
    narrator.event("the outsider's", &event)?;
    Ok(())
}

async fn discover(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    narrator.step("A scan finds PII that nobody declared, and writes the rule")?;
    for ticket in [
        r#"{"order_id": 4155550132, "from": "ann@example.com", "note": "late again"}"#,
        r#"{"order_id": 4155550133, "from": "bob@example.com", "note": "charge 4242 4242 4242 4242"}"#,
    ] {
        world
            .outside_writer
            .send_bytes(TICKETS, b"ticket", ticket.as_bytes())
            .await?;
        narrator.row("outsider writes", ticket)?;
    }
    let found = [world.scan(TICKETS).await?];
    let rule = discovery::suggest(&found, |_| Some(TICKETS.into()));
    let is_right = rule.contains("from") && rule.contains("note") && !rule.contains("order_id");
    ensure!(is_right, "the scan did not find just the two fields");
    Ok(narrator.quote(format_args!(
        "{}\n{rule}",
        discovery::table("TOPIC", &found, false)
    ))?)
}

async fn verify(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    narrator.step("Every rule now encrypts, but `verify` still finds the history in clear")?;
    world
        .edit_rules(|spec| {
            spec.topics.push(REWRITTEN.into());
            (spec.rules.iter_mut()).for_each(|rule| rule.action = Action::Encrypt);
        })
        .await?;
    let before = world.verify(SOURCE).await?;
    ensure!(
        before.result == Verdict::Plaintext,
        "verify missed the history"
    );
    narrator.quote(&before)?;

    narrator.step("The history is rewritten through the rules, and `verify` comes back clean")?;
    narrator
        .say("   `topicveil migrate` does that on a real broker. Here a proxy writes a copy.")?;
    let records = |it: &Verification| it.topics.iter().map(|it| it.counts.records).sum::<u64>();
    let history = world.history_of(SOURCE)?;
    for _ in 0..records(&before) {
        let customer = history.next_customer().await?;
        world.producer.send(REWRITTEN, &customer).await?;
    }
    let after = world.verify(REWRITTEN).await?;
    let is_proved = after.result == Verdict::Clean && records(&after) == records(&before);
    ensure!(is_proved, "the copy is not whole and clean");
    Ok(narrator.quote(&after)?)
}

async fn erase(world: &mut World, narrator: &mut Narrator) -> Result<()> {
    narrator.step("With `subject: id` each person gets a key of their own, and one is erased")?;
    world
        .edit_rules(|spec| {
            spec.topics.push(MEMBERS.into());
            for rule in &mut spec.rules {
                rule.encrypt = Some(Encrypt {
                    subject: Some("id".into()),
                    ..Encrypt::default()
                });
            }
        })
        .await?;
    let leaving = Customer::new(7, "Mary", "Jackson", "4000056655665556");
    let staying = Customer::new(8, "Mae", "Jemison", "4000002500003155");
    for customer in [&leaving, &staying] {
        world.producer.send(MEMBERS, customer).await?;
    }
    let before = world.consume_again(MEMBERS, 2).await?;
    ensure!(
        before == [leaving.clone(), staying.clone()],
        "the consumer did not get the originals"
    );
    before
        .iter()
        .try_for_each(|it| narrator.row("consumer reads", it))?;

    let started = Instant::now();
    let receipt = world.erase(leaving.id).await?;
    ensure!(
        receipt.unreached.is_empty(),
        "a proxy did not confirm the erasure"
    );
    let elapsed = started.elapsed().as_millis();
    narrator.row(
        "subjects erase 7",
        format_args!("every proxy has dropped the secret after {elapsed} ms"),
    )?;
    let after = world.consume_again(MEMBERS, 2).await?;
    let erased = Customer::new(leaving.id, "", "", "");
    ensure!(
        after == [erased, staying],
        "not just that person's values are gone"
    );
    Ok(after
        .iter()
        .try_for_each(|it| narrator.row("the same records", it))?)
}

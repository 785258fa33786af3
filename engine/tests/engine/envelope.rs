use serde_json::{Value, json};

use crate::world::{Message, World};

fn encrypting(key: &str) -> World {
    World::new(json!([{"field": "*", "action": "encrypt", "encrypt": {"key": key}}]))
}

fn of(value: Value) -> Message {
    Message::of(value.to_string())
}

#[test]
fn only_a_deterministic_key_gives_equal_values_equal_envelopes() {
    for (key, is_equal) in [("default", false), ("joins", true)] {
        let written = encrypting(key)
            .written(&of(json!({"a": "same", "b": "same"})))
            .json();
        assert_eq!(written["a"] == written["b"], is_equal);
    }
}

#[test]
fn only_a_deterministic_key_may_encrypt_a_record_key_even_a_tombstones() {
    let tombstone = Message {
        key: Some("ann".into()),
        ..Message::default()
    };
    let world =
        |key| World::new(json!([{"in": "key", "action": "encrypt", "encrypt": {"key": key}}]));
    assert!(
        world("default")
            .produce(&tombstone)
            .0
            .unwrap_err()
            .contains("deterministic")
    );

    let world = world("joins");
    let written = world.written(&tombstone);
    assert!(written.key.as_ref().unwrap().starts_with(b"tv1:") && written.value.is_none());
    assert_eq!(world.read(&written), tombstone);
}

#[test]
fn under_another_name_an_envelope_opens_only_with_any_field() {
    let mut world = encrypting("default");
    let pasted = of(json!({"comment": world.written(&of(json!({"card": "4111"}))).json()["card"]}));
    let (result, findings) = world.fetch(&pasted);
    assert_eq!(result.as_ref(), Ok(&pasted));
    assert!(findings[0].message.contains("anyField"));

    world.any_field = true;
    assert_eq!(world.read(&pasted).json(), json!({"comment": "4111"}));
}

#[test]
fn a_reader_with_no_grant_gets_ciphertext_and_no_finding() {
    let mut world = encrypting("default");
    let written = world.written(&of(json!({"card": "4111"})));
    world.is_granted = false;
    assert_eq!(world.fetch(&written), (Ok(written.clone()), vec![]));

    world.masks_ungranted = true;
    assert_eq!(world.read(&written).json(), json!({"card": ""}));
}

#[test]
fn an_envelope_of_an_unknown_generation_is_plaintext_like_any_other() {
    let foreign = encrypting("default").written(&of(json!({"card": "4111"})));
    assert_ne!(encrypting("default").written(&foreign), foreign);
}

#[test]
fn no_character_of_an_envelope_can_be_changed() {
    let world = encrypting("default");
    let envelope = world.written(&of(json!({"card": "4111"}))).json()["card"]
        .as_str()
        .unwrap()
        .to_owned();
    for at in 0..envelope.len() {
        let mut altered = envelope.clone();
        altered.replace_range(at..=at, if &envelope[at..=at] == "A" { "B" } else { "A" });
        let altered = of(json!({"card": altered}));
        assert_eq!(world.read(&altered), altered);
    }
}

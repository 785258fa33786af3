//! `Any`, `Struct`, wrappers and map keys, written and read back by prost-reflect.

use std::sync::LazyLock;

use fastrand::Rng;
use prost_reflect::prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, MapKey, Value as Proto};
use serde_json::{Value, json};
use topicveil_engine::{Record, SchemaFormat, SchemaId, SchemaReference, SchemaSource};
use topicveil_rules::Part;

use crate::world::{Message, World, damaged, framed, random_text, rule_set};

const EVENT: &str = r#"syntax = "proto3"; package shop; import "person.proto";
import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";
import "google/protobuf/wrappers.proto";
message Event {
  google.protobuf.Any detail = 1;
  repeated google.protobuf.Any details = 2;
  google.protobuf.Struct attrs = 3;
  google.protobuf.StringValue nick = 4;
  repeated Consent consents = 5;
  map<string, int32> seen = 6;
  map<int64, string> by_card = 7;
  string secret = 8;
  map<string, Consent> by_purpose = 9;
  Event cause = 10;
}
message Consent { bool ok = 1; google.protobuf.BoolValue asked = 2; }"#;
const PERSON: &str = r#"syntax = "proto3"; package shop;
message Person { string ssn = 1; int32 pin = 2; string note = 3; }
message Contact { string mail = 1; string phone = 10; }"#;
const URL: &str = "type.googleapis.com/";

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool = DescriptorPool::global();
    for (name, text) in [("person.proto", PERSON), ("event.proto", EVENT)] {
        let file = protox::file::File::from_source(name, text).unwrap();
        pool.add_file_descriptor_proto(file.into()).unwrap();
    }
    pool
});

fn source(event: &str) -> SchemaSource {
    SchemaSource {
        format: SchemaFormat::Protobuf,
        text: event.into(),
        references: vec![SchemaReference {
            name: "person.proto".into(),
            text: PERSON.into(),
        }],
        tags: [("shop.Person.ssn".into(), vec!["PII".into()])].into(),
    }
}

fn world(rules: Value) -> World {
    World::new(rules).with_source(SchemaId::Id(1), source(EVENT))
}

fn with<const N: usize>(kind: &str, fields: [(&str, Proto); N]) -> DynamicMessage {
    let mut message = DynamicMessage::new(POOL.get_message_by_name(kind).unwrap());
    for (name, value) in fields {
        message.set_field_by_name(name, value);
    }
    message
}

fn text(text: &str) -> Proto {
    Proto::String(text.into())
}

fn any_of(name: &str, bytes: &[u8]) -> Proto {
    let value = Proto::Bytes(bytes.to_vec().into());
    Proto::Message(with(
        "google.protobuf.Any",
        [
            ("type_url", text(&format!("{URL}{name}"))),
            ("value", value),
        ],
    ))
}

fn pack(message: &Proto) -> Proto {
    let message = message.as_message().unwrap();
    any_of(
        prost_reflect::ReflectMessage::descriptor(message).full_name(),
        &message.encode_to_vec(),
    )
}

fn person(ssn: &str, pin: i32) -> Proto {
    pack(&Proto::Message(with(
        "shop.Person",
        [("ssn", text(ssn)), ("pin", Proto::I32(pin))],
    )))
}

fn contact(mail: &str, phone: &str) -> Proto {
    pack(&Proto::Message(with(
        "shop.Contact",
        [("mail", text(mail)), ("phone", text(phone))],
    )))
}

fn object(json: &Value) -> Proto {
    let members = json.as_object().unwrap().iter();
    let members = members.map(|(name, it)| (MapKey::String(name.clone()), value(it)));
    Proto::Message(with(
        "google.protobuf.Struct",
        [("fields", Proto::Map(members.collect()))],
    ))
}

fn value(json: &Value) -> Proto {
    let kind = match json {
        Value::Null => ("null_value", Proto::EnumNumber(0)),
        Value::Bool(flag) => ("bool_value", Proto::Bool(*flag)),
        Value::Number(number) => ("number_value", Proto::F64(number.as_f64().unwrap())),
        Value::String(string) => ("string_value", text(string)),
        Value::Object(_) => ("struct_value", object(json)),
        Value::Array(items) => {
            let values = ("values", Proto::List(items.iter().map(value).collect()));
            (
                "list_value",
                Proto::Message(with("google.protobuf.ListValue", [values])),
            )
        }
    };
    Proto::Message(with("google.protobuf.Value", [kind]))
}

fn raw(body: &[u8]) -> Message {
    framed(&[&[0], body].concat())
}

fn event<const N: usize>(fields: [(&str, Proto); N]) -> Message {
    raw(&with("shop.Event", fields).encode_to_vec())
}

fn delimited(number: u8, contents: &[u8]) -> Vec<u8> {
    let mut field = vec![number << 3 | 2];
    prost_reflect::prost::encode_length_delimiter(contents.len(), &mut field).unwrap();
    [&field, contents].concat()
}

fn decode(kind: &str, bytes: &[u8]) -> DynamicMessage {
    DynamicMessage::decode(POOL.get_message_by_name(kind).unwrap(), bytes).unwrap()
}

/// Follows dotted names. `@` unpacks an Any.
fn at(record: &Message, path: &str) -> Proto {
    let event = Proto::Message(decode("shop.Event", &record.bytes()[6..]));
    path.split('.').fold(event, |holder, name| match &holder {
        Proto::Map(entries) => entries[&MapKey::String(name.into())].clone(),
        Proto::Message(any) if name == "@" => {
            let [url, value] = ["type_url", "value"].map(|it| any.get_field_by_name(it).unwrap());
            let kind = url.as_str().unwrap().strip_prefix(URL).unwrap();
            Proto::Message(decode(kind, value.as_bytes().unwrap()))
        }
        _ => holder
            .as_message()
            .unwrap()
            .get_field_by_name(name)
            .unwrap()
            .into_owned(),
    })
}

fn is_envelope(value: Proto) -> bool {
    match value {
        Proto::Bytes(bytes) => bytes.starts_with(b"tv1\0"),
        other => other.as_str().unwrap().starts_with("tv1:"),
    }
}

fn shows(record: &Message, text: &str) -> bool {
    String::from_utf8_lossy(record.bytes()).contains(text)
}

fn acting(action: &str, mut rule: Value) -> World {
    rule["action"] = action.into();
    world(json!([rule]))
}

#[test]
fn every_kind_of_path_reaches_into_an_any() {
    for rule in [
        json!({"record": "shop.Person", "field": "ssn"}),
        json!({"tag": "PII"}),
        json!({"field": "**.ssn"}),
        json!({"field": "detail.ssn"}),
        json!({"field": "detail.value.ssn"}),
        json!({"pointer": "/detail/ssn"}),
        json!({"type": "detect"}),
    ] {
        let world = acting("encrypt", rule.clone());
        let once = person("111-22-1212", 7);
        for (detail, inside) in [(pack(&once), "detail.@.@"), (once, "detail.@")] {
            let sent = event([("detail", detail), ("secret", text("after"))]);
            let stored = world.written(&sent);
            assert!(is_envelope(at(&stored, &format!("{inside}.ssn"))), "{rule}");
            assert_eq!(at(&stored, &format!("{inside}.pin")), Proto::I32(7));
            assert_eq!(world.read(&stored), sent);
            assert_eq!(world.written(&stored), stored);
            assert!(world.observe(&stored).is_empty() && !world.observe(&sent).is_empty());
        }
    }
}

#[test]
fn an_any_may_hold_a_well_known_type() {
    let world = world(json!([
        {"field": "detail.mail", "action": "encrypt"},
        {"record": "google.type.PhoneNumber", "action": "mask"},
    ]));
    let sent = event([("detail", pack(&object(&json!({"mail": "ann"}))))]);
    let stored = world.written(&sent);
    assert!(is_envelope(at(
        &stored,
        "detail.@.fields.mail.string_value"
    )));
    assert_eq!(world.read(&stored), sent);
    let phone = |bytes| event([("detail", any_of("google.type.PhoneNumber", bytes))]);
    assert_eq!(world.written(&phone(b"\x0a\x02+1")), phone(b"\x0a\0"));
}

#[test]
fn detect_masks_text_in_an_any_and_no_tag_length_or_url() {
    // Field 10's tag is the letter R and a length of 48 the digit 0, which read as part of an address.
    let long = format!("{}@example.com", "a".repeat(36));
    for field in ["**", "detail", "detail.value", "detail.*"] {
        let world = acting("mask", json!({"field": field, "type": "detect"}));
        let stored = world.written(&event([("detail", contact("ann@example.com", &long))]));
        assert_eq!(stored, event([("detail", contact("[email]", "[email]"))]));
        let hosted = raw(&delimited(
            1,
            &delimited(1, b"ops@example.com/shop.Contact"),
        ));
        assert_eq!(world.written(&hosted), hosted);
    }
}

#[test]
fn an_unknown_type_is_unread_by_the_rules_that_could_match_in_it() {
    let sent = event([("detail", any_of("other.Thing", b"\x0a\x0fann@example.com"))]);
    for rule in [
        json!({"record": "other.Thing", "action": "mask"}),
        json!({"tag": "SECRET", "action": "encrypt"}),
        json!({"field": "**.mail", "action": "encrypt"}),
        json!({"field": "detail.mail", "action": "mask"}),
        json!({"type": "detect", "action": "mask"}),
    ] {
        let refusal = world(json!([rule])).produce(&sent).0.unwrap_err();
        assert!(refusal.contains("import that type"), "{refusal}");
        let spec = json!({"onUnreadable": "report", "rules": [rule]});
        let world =
            World::of_sets(&[rule_set("shop/r", spec)]).with_source(SchemaId::Id(1), source(EVENT));
        assert_eq!(world.written(&sent), sent);
        assert_eq!(world.unread(&sent), ["unknown-type"]);
        assert!(
            world
                .unread(&event([("detail", any_of("other.Thing", b""))]))
                .is_empty()
        );
    }
    for field in ["secret", "detail.type_url"] {
        let world = acting("encrypt", json!({"field": field}));
        assert!(world.unread(&sent).is_empty());
        assert_eq!(world.read(&world.written(&sent)), sent);
    }
}

#[test]
fn bytes_that_are_not_of_the_named_type_are_unread_and_spoil_nothing_else() {
    for bytes in [
        &b"\x0a\x7ftv1:"[..],
        b"\x08\x01",
        b"tv1\0 and then 111-22-1212, in clear, at some length or other",
    ] {
        let sent = event([
            ("detail", any_of("shop.Person", bytes)),
            ("secret", text("x")),
        ]);
        let refusal = acting("mask", json!({"tag": "PII"}))
            .produce(&sent)
            .0
            .unwrap_err();
        assert!(refusal.contains("does not hold the type"), "{refusal}");
        let world = acting("encrypt", json!({"field": "secret"}));
        assert_eq!(world.read(&world.written(&sent)), sent);
    }
}

#[test]
fn an_any_is_encrypted_whole_if_a_rule_spells_its_value_or_its_fields_cannot_all_be() {
    let (text_only, mixed) = (contact("ann", "555"), person("ann", 7));
    let unknown = any_of("other.Thing", b"\x0a\x03ann");
    for (field, detail, path) in [
        ("detail.value", &text_only, "detail.value"),
        ("**.value", &mixed, "detail.value"),
        ("detail.value", &unknown, "detail.value"),
        ("detail", &unknown, "detail.value"),
        ("detail.*", &unknown, "detail.value"),
        ("detail", &mixed, "detail.value"),
        ("detail.*", &mixed, "detail.value"),
        ("detail", &text_only, "detail.@.mail"),
        ("**", &text_only, "detail.@.mail"),
    ] {
        let world = acting("encrypt", json!({"field": field}));
        let sent = event([("detail", detail.clone())]);
        let stored = world.written(&sent);
        assert!(is_envelope(at(&stored, path)), "{field}");
        assert_eq!(at(&stored, "detail.type_url"), at(&sent, "detail.type_url"));
        assert_eq!(world.read(&stored), sent);
        assert_eq!(world.written(&stored), stored);
        assert!(world.observe(&stored).is_empty() && world.unread(&sent).is_empty());
    }
}

#[test]
fn rules_inside_an_any_come_before_one_that_takes_it_whole() {
    let under = |action: &str, field: &str| {
        world(json!([
            {"field": field, "action": action},
            {"field": "detail.ssn", "action": "mask", "mask": {"string": "x"}},
            {"field": "detail.pin", "action": "encrypt", "encrypt": {"inHeader": true}},
        ]))
    };
    let sent = event([("detail", person("111-22-1212", 7))]);
    for field in ["detail.value", "detail.type_url"] {
        let world = under("encrypt", field);
        assert_eq!(
            world.read(&world.written(&sent)),
            event([("detail", person("x", 7))])
        );
    }
    let masked = under("mask", "detail.value").written(&sent);
    assert_eq!(
        at(&masked, "detail.value"),
        Proto::Bytes(Default::default())
    );
    assert!(masked.headers.is_empty());
}

#[test]
fn an_any_that_was_encrypted_as_a_plain_message_opens() {
    let opaque = EVENT.replace("google.protobuf.Any", "Opaque")
        + "message Opaque { string type_url = 1; bytes value = 2; }";
    let rules = json!([{"field": "detail", "action": "encrypt"}]);
    let writer = World::new(rules).with_source(SchemaId::Id(1), source(&opaque));
    let sent = event([("detail", person("111-22-1212", 7))]);
    let stored = writer.written(&sent);
    assert!(
        is_envelope(at(&stored, "detail.type_url")) && is_envelope(at(&stored, "detail.value"))
    );

    let reader = writer.with_source(SchemaId::Id(1), source(EVENT));
    assert_eq!(reader.fetch(&stored), (Ok(sent), vec![]));
}

#[test]
fn an_encrypted_any_that_hides_what_a_rule_masks_is_counted() {
    let mut world = acting("encrypt", json!({"field": "detail.value"}));
    let stored = world.written(&event([("detail", person("111-22-1212", 7))]));
    world.rules = acting("mask", json!({"tag": "PII"})).rules;
    assert_eq!(world.unread(&stored), ["encrypted"]);
}

#[test]
fn a_number_in_a_header_returns_to_an_any_that_was_packed_again() {
    let world = acting(
        "encrypt",
        json!({"field": "detail.pin", "encrypt": {"inHeader": true}}),
    );
    let sent = event([("detail", person("", 7)), ("secret", text("x"))]);
    let repacked = Message {
        value: event([("detail", person("", 0)), ("secret", text("x"))]).value,
        ..world.written(&sent)
    };
    assert_eq!(world.read(&repacked), sent);
}

#[test]
fn the_last_type_url_counts_wherever_it_is() {
    let world = acting("mask", json!({"tag": "PII"}));
    let [person, contact] =
        ["Person", "Contact"].map(|it| delimited(1, format!("{URL}shop.{it}").as_bytes()));
    let value = delimited(2, b"\x0a\x03ann");
    for fields in [
        &[&value, &person][..],
        &[&contact, &person, &value],
        &[&contact, &value, &person],
        &[&value, &person, &value],
        &[&person, &value, &contact, &delimited(2, b"\x0a\x03bob")],
    ] {
        let any: Vec<u8> = fields.iter().copied().flatten().copied().collect();
        let stored = world.written(&raw(&delimited(1, &any)));
        assert!(!shows(&stored, "ann") && at(&stored, "detail.@").as_message().is_some());
    }
}

#[test]
fn nesting_is_read_up_to_a_limit_and_refused_past_it() {
    fn entry(value: &[u8]) -> Vec<u8> {
        delimited(1, &[delimited(1, b"k"), delimited(2, value)].concat())
    }
    let nest = |depth, level: fn(&[u8]) -> Vec<u8>| (0..depth).fold(Vec::new(), |it, _| level(&it));
    let world = acting("mask", json!({"tag": "PII"}));
    for (depth, is_read) in [(100, true), (600, false)] {
        let any = nest(depth, |it| {
            [delimited(1, b"/google.protobuf.Any"), delimited(2, it)].concat()
        });
        for body in [
            delimited(1, &any),
            delimited(
                3,
                &entry(&nest(depth, |it| delimited(6, &delimited(1, it)))),
            ),
            delimited(3, &nest(depth, |it| entry(&delimited(5, it)))),
            nest(depth, |it| delimited(10, it)),
        ] {
            assert_eq!(world.produce(&raw(&body)).0.is_ok(), is_read);
        }
    }
}

#[test]
fn a_struct_is_named_like_json_or_by_its_own_fields() {
    let attrs = |mail: &str, street: &str| {
        let json = json!({"mail": mail, "n": 1, "homes": [{"street": street}, null, {}]});
        event([("attrs", object(&json))])
    };
    let spelled_out = "attrs.fields.homes.list_value.values.struct_value.fields.street";
    for (rule, expected) in [
        (json!({"field": "attrs.mail"}), attrs("", "Elm")),
        (json!({"field": "**.mail"}), attrs("", "Elm")),
        (
            json!({"field": "attrs.fields.mail.string_value"}),
            attrs("", "Elm"),
        ),
        (json!({"field": "attrs.homes.street"}), attrs("ann", "")),
        (json!({"field": spelled_out}), attrs("ann", "")),
        (
            json!({"pointer": "/attrs/homes/0/street"}),
            attrs("ann", ""),
        ),
        (json!({"field": "attrs.street"}), attrs("ann", "Elm")),
    ] {
        let sent = attrs("ann", "Elm");
        let masked = acting("mask", rule.clone()).written(&sent);
        assert_eq!(at(&masked, "attrs"), at(&expected, "attrs"), "{rule}");
        let world = acting("encrypt", rule);
        assert_eq!(world.read(&world.written(&sent)), sent);
    }
}

#[test]
fn a_null_in_a_struct_is_left_and_a_number_rides_in_a_header() {
    let sent = event([("attrs", object(&json!({"a": [null, "ann"]})))]);
    assert!(!shows(
        &acting("encrypt", json!({"field": "attrs"})).written(&sent),
        "ann"
    ));

    let world = acting(
        "encrypt",
        json!({"field": "attrs.pin", "encrypt": {"inHeader": true}}),
    );
    let sent = event([("attrs", object(&json!({"pin": 1234})))]);
    let stored = world.written(&sent);
    assert_eq!(
        stored.headers[0].name,
        b"topicveil:/attrs/fields/pin/number_value"
    );
    assert_eq!(world.read(&stored), sent);
}

#[test]
fn a_pointer_goes_into_json_that_a_wrapper_holds() {
    let nick = |json| {
        let wrapper = with("google.protobuf.StringValue", [("value", text(json))]);
        event([("nick", Proto::Message(wrapper))])
    };
    let world = acting("mask", json!({"field": "nick", "pointer": "/ssn"}));
    assert_eq!(
        world.written(&nick(r#"{"ssn":"1"}"#)),
        nick(r#"{"ssn":""}"#)
    );
}

fn applies(when: &str, message: &Message) -> bool {
    acting("block", json!({"in": "payload", "when": when}))
        .produce(message)
        .0
        .is_err()
}

fn consent(ok: bool, asked: bool) -> Proto {
    let asked = Proto::Message(with(
        "google.protobuf.BoolValue",
        [("value", Proto::Bool(asked))],
    ));
    Proto::Message(with(
        "shop.Consent",
        [("ok", Proto::Bool(ok)), ("asked", asked)],
    ))
}

#[test]
fn a_condition_sees_through_well_known_types() {
    let attrs = json!({"mail": "ann", "age": 41, "list": [true, null, {}, []], "none": null});
    let nick = Proto::Message(with("google.protobuf.StringValue", [("value", text("a"))]));
    let unknown = any_of("other.Thing", b"\x08\x01");
    let sent = event([
        ("detail", person("111", 7)),
        (
            "details",
            Proto::List(vec![pack(&nick), pack(&contact("bob", ""))]),
        ),
        ("attrs", object(&attrs)),
        ("nick", nick),
        (
            "consents",
            Proto::List(vec![consent(true, true), consent(false, false)]),
        ),
    ]);
    for fact in [
        r#"record.detail.pin == 7 && record.detail.type_url.endsWith("Person")"#,
        r#"record.details[0] == "a" && record.details[1].mail == "bob""#,
        r#"record.attrs.mail == "ann" && record.attrs.age > 40 && !has(record.attrs.other)"#,
        "size(record.attrs.list) == 4 && size(record.attrs.list[3]) == 0",
        "record.attrs.none == null && !has(record.attrs.none)",
        r#"record.attrs.fields.mail.string_value == "ann""#,
        r#"record.nick == "a""#,
        r#"has(record.nick) && record.nick.value == "a""#,
        "record.consents.exists(c, !c.asked) && size(record.consents) == 2",
    ] {
        assert!(applies(fact, &sent), "{fact}");
        assert!(!applies(&format!("!({fact})"), &sent), "{fact}");
    }
    let sent = event([
        ("detail", unknown.clone()),
        ("details", Proto::List(vec![unknown])),
    ]);
    assert!(!applies(r#"record.detail.type_url == "x""#, &sent));
    assert!(applies("has(record.detail.ssn)", &sent));
    assert!(applies("record.details.exists(d, has(d.ssn))", &sent));
    let sent = event([("attrs", object(&json!({"fields": {"mail": "ann"}})))]);
    assert!(applies("has(record.attrs.fields.mail)", &sent));
}

#[test]
fn what_a_writer_leaves_out_never_lets_a_rule_be_skipped() {
    let [agreed, empty] = [delimited(5, b"\x08\x01"), delimited(5, b"")];
    for when in [
        "!record.consents.all(c, c.ok)",
        "record.consents.exists(c, !has(c.ok))",
    ] {
        assert!(!applies(when, &raw(&agreed)));
        assert!(applies(
            when,
            &raw(&[agreed.clone(), empty.clone()].concat())
        ));
    }
    for (number, when) in [(6, "record.seen.k != 0"), (9, "!has(record.by_purpose.k)")] {
        assert!(
            !applies(when, &raw(&delimited(number, &delimited(1, b"k")))),
            "{when}"
        );
    }
}

#[test]
fn a_survey_shows_what_is_inside_and_says_what_it_could_not_read() {
    let survey = |message: Message| {
        let (world, mut leaves) = (acting("mask", json!({"field": "detail.mail"})), Vec::new());
        let record = Record {
            key: None,
            value: Some(message.bytes()),
            headers: &[],
        };
        let unread = world.rules.survey(&record, &world, &mut |leaf| {
            if leaf.part == Part::Value && leaf.text == b"ann" {
                leaves.push((leaf.field.to_owned(), leaf.protected));
            }
        });
        (leaves, unread.unwrap().is_some())
    };
    let sent = event([
        ("detail", contact("ann", "")),
        ("attrs", object(&json!({"who": ["ann"]}))),
    ]);
    let expected = vec![("detail.mail".into(), true), ("attrs.who".into(), false)];
    assert_eq!(survey(sent), (expected, false));
    assert_eq!(
        survey(event([("detail", any_of("other.Thing", b"ann"))])),
        (vec![("detail.value".into(), false)], true)
    );
}

#[test]
fn detect_examines_keys_wherever_they_stand_in_their_entries() {
    let (key, count) = (delimited(1, b"ann@example.com"), vec![0x10, 3]);
    let overridden = delimited(1, b"bob@example.com");
    let masks = acting("mask", json!({"type": "detect"}));
    let encrypts = world(json!([
        {"type": "detect", "action": "encrypt", "encrypt": {"key": "joins"}},
        {"field": "seen", "action": "encrypt", "encrypt": {"inHeader": true}},
    ]));
    for entry in [
        &[&key[..], &count][..],
        &[&count, &key],
        &[&overridden, &count, &key],
    ] {
        let sent = raw(&delimited(6, &entry.concat()));
        let masked = masks.written(&sent);
        assert_eq!(at(&masked, "seen.[email]"), Proto::I32(3));
        let stored = encrypts.written(&sent);
        assert!(!shows(&masked, "@example") && !shows(&stored, "@example"));
        assert_eq!(encrypts.read(&stored), sent);
    }
    let attrs = object(&json!({"ann@example.com": 1, "bob@example.com": 2}));
    let masked = masks.written(&event([("attrs", attrs)]));
    assert!(
        !shows(&masked, "@example") && at(&masked, "attrs.fields").as_map().unwrap().len() == 2
    );

    let cards = Proto::Map([(MapKey::I64(4_111_111_111_111_111), text("x"))].into());
    let refusal = masks.produce(&event([("by_card", cards)])).0.unwrap_err();
    assert!(refusal.contains("in a name"), "{refusal}");
}

#[test]
fn an_unknown_field_is_counted_where_a_rule_could_have_meant_it() {
    let sent = raw(&[delimited(15, b"ann"), delimited(5, b"\x08\x01")].concat());
    for (field, is_counted) in [
        ("**.secret", true),
        ("added", true),
        ("secret", false),
        ("consents.added", false),
    ] {
        let world = acting("mask", json!({"field": field}));
        assert_eq!(world.written(&sent), sent);
        assert_eq!(
            world.unread(&sent) == ["unknown-field"],
            is_counted,
            "{field}"
        );
    }
}

/// The same seed gives the same event, but for what `secret` makes of each secret.
fn random_event(seed: u64, secret: fn(String) -> String) -> Message {
    let random = &mut Rng::with_seed(seed);
    let details = (0..random.usize(1..4)).map(|_| {
        let ssn = secret(random_text(random));
        let inner = match random.bool() {
            true => person(&ssn, random.i32(..)),
            false => pack(&object(&json!({"a": [{"ssn": ssn}, random_text(random)]}))),
        };
        (0..random.usize(..3)).fold(inner, |any, _| pack(&any))
    });
    event([("details", Proto::List(details.collect()))])
}

#[test]
fn masking_inside_any_and_struct_agrees_with_prost_reflect() {
    let world = acting("mask", json!({"field": "**.ssn", "mask": {"string": "x"}}));
    for seed in 0..200 {
        assert_eq!(
            world.written(&random_event(seed, |it| it)),
            random_event(seed, |_| "x".into())
        );
    }
}

#[test]
fn a_damaged_any_or_struct_is_refused_or_protected_and_comes_back() {
    let world = acting("encrypt", json!({"field": "**.ssn"}));
    let (mut random, mut passed) = (Rng::with_seed(11), 0);
    for seed in 0..2000 {
        let sent = raw(&damaged(
            &mut random,
            &random_event(seed / 10, |it| it).bytes()[6..],
        ));
        if let Ok(stored) = world.produce(&sent).0 {
            assert_eq!(world.observe(&stored), [], "{seed}");
            assert_eq!(world.read(&stored), sent, "{seed}");
            passed += 1;
        }
    }
    assert!((50..1950).contains(&passed), "{passed}");
}

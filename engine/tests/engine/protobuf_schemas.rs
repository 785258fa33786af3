//! Protobuf schemas in the forms that registries hold, and how a record names its message.

use base64_simd::STANDARD;
use fastrand::Rng;
use prost_reflect::prost::Message as _;
use serde_json::{Value, json};
use topicveil_engine::{SchemaFormat, SchemaId, SchemaReference, SchemaSource};
use topicveil_rules::Framing;

use crate::world::{Message, World, damaged, framed};

fn source(text: &str) -> SchemaSource {
    SchemaSource {
        format: SchemaFormat::Protobuf,
        text: text.into(),
        references: vec![],
        tags: Default::default(),
    }
}

fn referring(text: &str, references: &[(&str, &str)]) -> SchemaSource {
    let references = references.iter().map(|&(name, text)| SchemaReference {
        name: name.into(),
        text: text.into(),
    });
    SchemaSource {
        references: references.collect(),
        ..source(text)
    }
}

fn masking(mut rule: Value, source: SchemaSource) -> World {
    rule["action"] = "mask".into();
    World::new(json!([rule])).with_source(SchemaId::Id(1), source)
}

/// What follows the schema ID once the rules have run.
fn body(world: &World, sent: &[u8]) -> Result<Vec<u8>, String> {
    let written = world.produce(&framed(sent)).0?;
    Ok(written.bytes()[5..].to_vec())
}

fn descriptor_of(text: &str) -> String {
    let file = protox::file::File::from_source("any.proto", text).unwrap();
    STANDARD.encode_to_string(file.file_descriptor_proto().encode_to_vec())
}

/// In each, field 1 of the first message is the string `ssn`.
const HELD: [&str; 12] = [
    r#"edition = "2023"; package a; option features.field_presence = IMPLICIT;
       message M { string ssn = 1 [features.utf8_validation = NONE]; reserved old, older; }"#,
    r#"edition = "2024"; import option "custom.proto"; option features.(pb.java).large_enum = true;
       export message M { string ssn = 1; local enum E { A = 0; } local message N {} N n = 2; }"#,
    // An edition's descriptor, as Confluent's registry prints it.
    r#"package a; option features = { field_presence: IMPLICIT, enum_type: CLOSED };
       message M { optional string ssn = 1 [features = { field_presence: EXPLICIT }]; }"#,
    r#"syntax = "proto3"; import "validate/validate.proto"; import weak "gogo.proto";
       option (gogoproto.marshaler_all) = true; option no_such_option = -inf;
       message M { string ssn = 1 [(validate.rules).string = {in: ["a", 'b;}'] [x.y/z] <n: -1.5e+3>}]; }"#,
    r#"syntax = "proto3"; message M { string ssn = 1; google.protobuf.Timestamp at = 2; google.type.Money sum = 3; }"#,
    r#"syntax = "proto3"; package my-db.public; message M { string ssn = 1; string first-name = 2; string prénom = 3; }"#,
    r#"syntax = "proto3"; message M { string ssn = 1; string a_b = 2; string aB = 3; reserved 2 to max; }
       enum E { ONE = 1; UNO = 1; } enum F { ONE = -0x1 [deprecated = true]; option allow_alias = true; } enum G {}"#,
    r#"message M { string ssn = 1 [default = "a\"b", json_name = "s"]; optional int32 n = 19001; oneof o {} };;"#,
    r#"import "x.proto"; import "x.proto"; message M { required string ssn = 0x1; extensions 5 to 9 [declaration = { number: 5; }]; }
       extend other.Options { optional other.Rules rules = 50000; }
       service S { rpc Get(stream other.In) returns (M) { option (http) = { get: "/{id}" }; } }"#,
    "\u{feff}/* a /* b */ package a . b; // c\nmessage M { string ssn = 01; . a.b.M self = 2; local map = 3; } message local {} // d",
    r#"message M { extensions 1 to 9; } message Other { extend M { optional string ssn = 1; } }"#,
    r#"syntax = "proto3"; message M { option deprecated = true; oneof who { option (x) = 1; string ssn = 1; } }"#,
];

#[test]
fn schemas_that_registries_hold_are_read() {
    for text in HELD {
        let world = masking(json!({"field": "ssn"}), source(text));
        assert_eq!(body(&world, b"\0\x0a\x01x").unwrap(), b"\0\x0a\0", "{text}");
    }
}

#[test]
fn every_built_in_file_defines_its_types() {
    let types = "confluent.Meta confluent.type.Decimal confluent.type.Variant google.protobuf.Api \
        google.protobuf.FileDescriptorSet google.protobuf.Struct google.type.CalendarPeriod \
        google.type.Color google.type.DateTime google.type.Interval google.type.PhoneNumber \
        google.type.PostalAddress google.type.TimeOfDay";
    for name in types.split_whitespace() {
        let text = format!("message M {{ string ssn = 1; {name} other = 2; }}");
        let world = masking(json!({"field": "ssn"}), source(&text));
        assert_eq!(body(&world, b"\0\x0a\x01x").unwrap(), b"\0\x0a\0", "{name}");
    }
}

#[test]
fn a_schema_that_cannot_be_read_says_why() {
    let deep = "message M {".repeat(100_000);
    let deep_option = format!("option a = {}", "{a:".repeat(100_000));
    let long = format!("package {};", "a".repeat(2000));
    for (text, reason) in [
        ("message M {\n string ssn 1; }", "line 2: expected `=`"),
        ("message M { string ssn = 1;", "expected a name"),
        (
            "message M { string a = 1; bytes b = 1; }",
            "two fields numbered 1",
        ),
        (
            "import 'card.proto'; message M { Card a = 1; }",
            "register card.proto",
        ),
        (
            "message M { string a = 1; } message M {}",
            "M is defined twice",
        ),
        (&deep, "nests over 64"),
        (&deep_option, "nests over 64"),
        (&long, "over 1024 bytes"),
    ] {
        let refusal = body(&masking(json!({"field": "ssn"}), source(text)), b"\0").unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_damaged_schema_is_refused_or_leaves_no_plaintext() {
    let mut random = Rng::with_seed(7);
    let descriptor = STANDARD.decode_to_vec(descriptor_of(MAP_FIRST)).unwrap();
    for round in 0..600 {
        let text = match HELD.get(round % 15) {
            Some(text) => String::from_utf8_lossy(&damaged(&mut random, text.as_bytes())).into(),
            None => STANDARD.encode_to_string(damaged(&mut random, &descriptor)),
        };
        let world = masking(json!({"field": "**"}), source(&text));
        match world.produce(&framed(b"\0\x0a\x01x")).0 {
            Ok(written) => assert_eq!(world.observe(&written), [], "{text}"),
            Err(reason) => assert!(reason.contains("unreadable"), "{reason}"),
        }
    }
}

#[test]
fn an_edition_says_which_zeros_a_writer_drops() {
    let implicit = "features.field_presence = IMPLICIT";
    let explicit = "features = {field_presence: EXPLICIT}";
    for (file, field, is_dropped) in [
        ("edition = '2023';".into(), "", false),
        ("edition = '2023';".into(), implicit, true),
        (format!("edition = '2024'; option {implicit};"), "", true),
        (
            format!("edition = '2024'; option {implicit};"),
            explicit,
            false,
        ),
        ("syntax = 'proto3';".into(), "", true),
    ] {
        let rule = json!({"field": "pin", "action": "encrypt", "encrypt": {"inHeader": true}});
        let text = format!("{file} message M {{ int32 pin = 1 [{field}]; }}");
        let world = World::new(json!([rule])).with_source(SchemaId::Id(1), source(&text));
        let without_zero = Message {
            value: framed(b"\0").value,
            ..world.written(&framed(b"\0\x08\x07"))
        };
        let expected = if is_dropped {
            &b"\0\x08\x07"[..]
        } else {
            b"\0"
        };
        assert_eq!(&world.read(&without_zero).bytes()[5..], expected, "{text}");
    }
}

#[test]
fn a_file_of_only_a_public_import_stands_for_that_file() {
    let real = "package shop; message First {} message Customer { optional string ssn = 1; }";
    let alias = "syntax = 'proto3'; package alias; import public 'real.proto';";
    for [alias, real] in [
        [alias, real].map(String::from),
        [alias, real].map(descriptor_of),
    ] {
        let source = referring(&alias, &[("real.proto", &real)]);
        let world = masking(json!({"record": "shop.Customer"}), source);
        assert_eq!(
            body(&world, b"\x02\x02\x0a\x01x").unwrap(),
            b"\x02\x02\x0a\0"
        );
    }
    let circle = referring(alias, &[("real.proto", alias)]);
    let refusal = body(&masking(json!({"field": "ssn"}), circle), b"\0").unwrap_err();
    assert!(refusal.contains("does not have"), "{refusal}");
}

const MAP_FIRST: &str = "syntax = 'proto3'; message M { map<string, string> by_name = 1;
    message A { string ssn = 1; int32 n = 2; } message B { string note = 1; string n = 2; } }";

/// Whether the message with this index inside `M` was taken for `M.A`.
fn is_a(text: &str, index: u8, rest: &[u8]) -> Result<bool, String> {
    let world = masking(json!({"record": "M.A", "field": "ssn"}), source(text));
    let sent = [&[4, 0, index * 2], &b"\x0a\x01x"[..], rest].concat();
    Ok(body(&world, &sent)? != sent)
}

#[test]
fn an_index_counts_map_entries_where_the_schema_shows_their_places() {
    let printed = "syntax = 'proto3'; message M { repeated .M.ByNameEntry by_name = 1;
        message ByNameEntry { option map_entry = true; string key = 1; string value = 2; }
        message A { string ssn = 1; } message B { string note = 1; } }";
    for text in [printed, &descriptor_of(MAP_FIRST)] {
        assert_eq!(
            [0, 1, 2].map(|at| is_a(text, at, b"").unwrap()),
            [true, true, false]
        );
        assert!(is_a(text, 3, b"").is_err());
    }
    let world = masking(json!({"field": "by_name.k"}), source(printed));
    assert_eq!(
        body(&world, b"\0\x0a\x06\x0a\x01k\x12\x01x").unwrap(),
        b"\0\x0a\x05\x0a\x01k\x12\0"
    );
}

#[test]
fn an_index_that_clients_count_differently_is_settled_by_the_record_or_refused() {
    let map_last = "syntax = 'proto3'; message M { message A { string ssn = 1; int32 n = 2; }
        message B { string note = 1; string n = 2; } map<string, string> by_name = 1; }";
    for text in [MAP_FIRST, map_last] {
        assert_eq!(is_a(text, 0, b""), Ok(true));
        assert_eq!(is_a(text, 2, b""), Ok(false));
        assert_eq!(is_a(text, 1, b"\x10\x05"), Ok(true));
        assert_eq!(is_a(text, 1, b"\x12\x01y"), Ok(false));
        assert!(
            is_a(text, 1, b"")
                .unwrap_err()
                .contains("several nested messages")
        );
    }
}

#[test]
fn a_class_name_picks_among_nested_messages_of_one_name() {
    let text = "package p; message A { message Row { optional string note = 1; } }
        message B { message Row { optional string ssn = 1; } }";
    let mut world = World::new(json!([{"field": "ssn", "action": "mask"}]))
        .with_source(SchemaId::ApicurioGlobal(1), source(text));
    world.framing = Framing::Apicurio2;
    let produce = |class: &str| {
        let message = Message::of(b"\x0a\x01x")
            .with_header("apicurio.value.globalId", &1_u64.to_be_bytes())
            .with_header("apicurio.value.msgType", class.as_bytes());
        world.produce(&message).0.map(|it| it.bytes().to_vec())
    };
    assert_eq!(produce("com.x.Outer$B$Row").unwrap(), b"\x0a\0");
    assert_eq!(produce("com.x.Outer$A$Row").unwrap(), b"\x0a\x01x");
    assert!(
        produce("Row")
            .unwrap_err()
            .contains("several nested messages")
    );
}

/// Which of the fields `a` and `b` a rule for the tag PII masks.
fn tagged(source: SchemaSource) -> [bool; 2] {
    let written = body(
        &masking(json!({"tag": "PII"}), source),
        b"\0\x0a\x01a\x12\x01b",
    )
    .unwrap();
    [b'a', b'b'].map(|letter| !written.contains(&letter))
}

#[test]
fn tags_are_read_in_every_spelling() {
    for option in [
        r#"(confluent.field_meta).tags = "PII""#,
        r#"(.confluent.field_meta).tags = "X", (confluent.field_meta).tags = "P" '\x49\111'"#,
        r#"deprecated = true, (confluent.field_meta) = { params: [{key: "k"}], tags: ["X", "PII"] }"#,
        r#"(confluent.field_meta) = { doc: "d" tags: "PII" }"#,
    ] {
        let other = r#"(other).tags = "PII", (confluent.field_meta).doc = "PII""#;
        let text = format!("message M {{ string a = 1 [{option}]; string b = 2 [{other}]; }}");
        assert_eq!(tagged(source(&text)), [true, false], "{option}");
    }
    let text =
        "message M { option (confluent.message_meta).tags = 'PII'; string a = 1; string b = 2; }";
    assert_eq!(tagged(source(text)), [true, true]);
}

#[test]
fn the_registrys_tags_name_fields_by_full_name_or_wildcard() {
    for (path, expected) in [
        ("shop.M.a", [true, false]),
        ("**.b", [false, true]),
        ("shop.*.?", [true, true]),
        ("shop.M", [true, true]),
        ("shop.*", [false, false]),
        ("M.a", [false, false]),
    ] {
        let source = SchemaSource {
            tags: [(path.into(), vec!["PII".into()])].into(),
            ..source("package shop; message M { string a = 1; string b = 2; }")
        };
        assert_eq!(tagged(source), expected, "{path}");
    }
}

#[test]
fn a_delimited_message_is_read_however_its_schema_is_printed() {
    let inner = "message Card { string number = 2; }";
    for text in [
        format!(
            "edition = '2023'; message M {{ Card card = 1 [features.message_encoding = DELIMITED]; }} {inner}"
        ),
        format!("message M {{ optional .M.Card card = 1; {inner} }}"),
        descriptor_of("message M { optional group Card = 1 { required string number = 2; } }"),
    ] {
        let world = masking(json!({"field": "card.number"}), source(&text));
        assert_eq!(
            body(&world, b"\0\x0b\x12\x0241\x0c").unwrap(),
            b"\0\x0b\x12\0\x0c"
        );
    }
}

#[test]
fn a_record_with_an_ambiguous_index_is_still_decrypted() {
    let without_map = MAP_FIRST.replace("map<string, string>", "string");
    let writer = World::new(json!([{"field": "note", "action": "encrypt"}]))
        .with_source(SchemaId::Id(1), source(&without_map));
    let sent = framed(b"\x04\0\x02\x0a\x01x");
    let stored = writer.written(&sent);
    assert_ne!(stored, sent);
    assert_eq!(
        writer
            .with_source(SchemaId::Id(1), source(MAP_FIRST))
            .read(&stored),
        sent
    );
}

#[test]
fn apicurio_writes_its_indexes_before_or_after_the_name() {
    let text = "message A { string note = 1; } message B { string ssn = 1; }";
    let mut world = World::new(json!([{"field": "ssn", "action": "mask"}]))
        .with_source(SchemaId::ApicurioContent(1), source(text));
    world.framing = Framing::Apicurio3;
    let (name, indexes) = (&b"\x03\x0a\x01B"[..], &b"\x02\x02"[..]);
    for start in [
        [name, indexes],
        [indexes, name],
        [name, b""],
        [indexes, b""],
    ]
    .map(|it| it.concat())
    {
        let [sent, masked] = [&b"\x0a\x01x"[..], b"\x0a\0"].map(|it| [&start, it].concat());
        assert_eq!(body(&world, &sent).unwrap(), masked);
    }
}

#[test]
fn a_tag_on_the_value_of_a_maps_entry_counts() {
    let source = SchemaSource {
        tags: [("M.ByNameEntry.value".into(), vec!["PII".into()])].into(),
        ..source(MAP_FIRST)
    };
    assert_eq!(
        body(
            &masking(json!({"tag": "PII"}), source),
            b"\0\x0a\x06\x0a\x01k\x12\x01x"
        )
        .unwrap(),
        b"\0\x0a\x05\x0a\x01k\x12\0"
    );
}

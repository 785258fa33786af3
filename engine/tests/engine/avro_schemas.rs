//! Avro schemas as registries hold them, which is more than the specification allows.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use serde_json::{Value, json};
use topicveil_engine::{Schema, SchemaFormat, SchemaId, SchemaReference, SchemaSource};

use crate::world::{Message, World, damaged, framed};

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let field = |(name, kind): &(&str, Value)| json!({"name": name, "type": kind});
    json!({"type": "record", "name": name, "fields": fields.iter().map(field).collect::<Value>()})
}

fn with(mut schema: Value, more: Value) -> Value {
    schema
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    schema
}

fn source(text: impl ToString) -> SchemaSource {
    SchemaSource {
        format: SchemaFormat::Avro,
        text: text.to_string(),
        references: Vec::new(),
        tags: Default::default(),
    }
}

fn world(rule: Value, source: SchemaSource) -> World {
    World::new(json!([rule])).with_source(SchemaId::Id(1), source)
}

fn masking(selector: Value, source: SchemaSource) -> World {
    world(with(selector, json!({"action": "mask"})), source)
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[2 * bytes.as_ref().len() as u8], bytes.as_ref()].concat()
}

#[test]
fn what_java_or_fastavro_accepts_is_read() {
    let plain = |name: &str| record(name, &[("ssn", json!("string"))]);
    let field = |more| {
        let field = with(json!({"name": "ssn", "type": "string"}), more);
        json!({"type": "record", "name": "R", "fields": [field]}).to_string()
    };
    let of = |kind| field(json!({"type": kind}));
    let empty = json!({"type": "record", "name": "Empty"});
    let default = |text: &str| field(json!({"default": 7})).replace('7', text);
    for text in [
        with(
            plain("Value"),
            json!({"namespace": "my-db.public.1st table"}),
        )
        .to_string(),
        plain("Société").to_string(),
        plain(".R").to_string(),
        with(
            plain("R"),
            json!({"doc": null, "namespace": null, "aliases": ["R", "a-b"]}),
        )
        .to_string(),
        with(plain("R"), json!({"type": "error"})).to_string(),
        field(json!({"doc": null, "aliases": ["ssn"], "order": "ASCENDING", "default": null})),
        field(json!({"doc": 1, "logicalType": "uuid"})),
        of(json!({"type": "string", "logicalType": "decimal"})),
        of(json!({"type": "string", "logicalType": 5, "avro.java.string": "String"})),
        of(json!({"type": "bytes", "logicalType": "decimal"})),
        of(json!({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 3})),
        of(json!({"type": {"type": "string"}})),
        record(
            "R",
            &[
                ("a", json!("Empty")),
                ("b", empty),
                ("ssn", json!("string")),
            ],
        )
        .to_string(),
        format!("\u{feff}// A note.\n{} /* \"and another */;", plain("R")),
        default("NaN"),
        default("-Infinity"),
        default("1e999"),
        default(r#""\ud83d \ud83d\ude00 // \" NaN""#),
    ] {
        let world = masking(json!({"field": "ssn"}), source(&text));
        assert_eq!(
            world.produce(&framed(b"\x06abc")).0,
            Ok(framed(b"\0")),
            "{text}"
        );
    }
}

#[test]
fn any_text_names_a_field_or_a_symbol_and_a_union_may_hold_a_union() {
    let suit =
        json!({"type": "enum", "name": "E", "symbols": ["n/a", "très bien"], "default": "x"});
    let nested = json!(["null", ["int", "string", "string"]]);
    let fields = [
        ("skipped", nested.clone()),
        ("prénom", nested),
        ("e-mail", suit),
    ];
    let schema = record("my-db.Value", &fields);
    let sent = framed(b"\x02\x02\x02k\x02\x04\x06abc\x02");
    let written = |field| {
        masking(
            json!({"record": "my-db.Value", "field": field}),
            source(&schema),
        )
        .written(&sent)
    };
    assert_eq!(written("prénom"), framed(b"\x02\x02\x02k\x02\x04\0\x02"));
    assert_eq!(written("e-mail"), framed(b"\x02\x02\x02k\x02\x04\x06abc\0"));
}

#[test]
fn a_name_is_looked_up_as_java_does_and_a_rule_may_use_an_alias() {
    let inner = |name| record(name, &[("ssn", json!("string"))]);
    let renamed = with(
        inner("Person"),
        json!({"aliases": ["Customer", "old.Client"]}),
    );
    let fields = [
        ("a", renamed),
        ("b", json!({"type": "Person"})),
        ("c", json!("Bare")),
        ("d", inner("other.Person")),
    ];
    let mut source = source(record("shop.Order", &fields));
    for doc in ["one", "the same, again"] {
        let text = with(inner("Bare"), json!({"doc": doc})).to_string();
        source.references.push(SchemaReference {
            name: "Bare".into(),
            text,
        });
    }
    for (name, expected) in [
        ("shop.Person", b"\0\0\x02c\x02d".as_slice()),
        ("shop.Customer", b"\0\0\x02c\x02d"),
        ("old.Client", b"\0\0\x02c\x02d"),
        ("Bare", b"\x02a\x02b\0\x02d"),
    ] {
        let world = masking(json!({"record": name, "field": "ssn"}), source.clone());
        assert_eq!(
            world.written(&framed(b"\x02a\x02b\x02c\x02d")),
            framed(expected),
            "{name}"
        );
    }
}

#[test]
fn a_schema_that_leaves_the_encoding_in_doubt_is_refused_with_the_reason() {
    let twice = ["int", "string"].map(|kind| (kind, record("T", &[("f", json!(kind))])));
    for (schema, reason) in [
        (
            record("R", &[("f", json!("Gone"))]),
            "type Gone is not defined",
        ),
        (record("R", &twice), "type T has two definitions"),
        (json!({"type": "array"}), "has no type"),
        (json!({"type": "record", "fields": []}), "has no name"),
        (
            json!({"type": "fixed", "name": "F", "size": -1}),
            "has no size",
        ),
        (
            json!({"type": "fixed", "name": "F", "size": 65537}),
            "over 65536 bytes",
        ),
        (json!({"type": "enum", "name": "E"}), "no list of symbols"),
    ] {
        let refusal = masking(json!({"field": "f"}), source(schema))
            .produce(&framed(b"\0"))
            .0;
        assert!(
            refusal.as_ref().unwrap_err().contains(reason),
            "{refusal:?}"
        );
    }
}

#[test]
fn records_of_nothing_cost_nothing_however_they_multiply() {
    let level = |at: usize| {
        let next = if at == 100 {
            json!("null")
        } else {
            json!(format!("R{}", at + 1))
        };
        record(&format!("R{at}"), &[("a", next.clone()), ("b", next)])
    };
    let schema = Schema::compile(&source((0..=100).map(level).collect::<Value>()));
    assert_eq!(schema.measure(b"\0more"), Ok(1));
}

#[test]
fn the_registrys_tags_name_fields_by_record_with_confluents_wildcards() {
    let text = || json!("string");
    let card = record("pay.Card", &[("number", text())]);
    let schema = record(
        "shop.eu.Customer",
        &[("ssn", text()), ("name", text()), ("card", card)],
    );
    for (path, kept) in [
        ("shop.eu.Customer.ssn", ["", "b", "c"]),
        ("**.ssn", ["", "b", "c"]),
        ("shop.*.Customer.ss?*", ["", "b", "c"]),
        ("shop.eu.Customer.\\ssn", ["", "b", "c"]),
        ("**.n*", ["a", "", ""]),
        ("pay.Card.number", ["a", "b", ""]),
        ("shop.eu.Customer.card", ["a", "b", ""]),
        ("shop.**.*", ["", "", ""]),
        ("*.ssn", ["a", "b", "c"]),
        ("ssn", ["a", "b", "c"]),
        ("shop?eu.Customer.ssn", ["a", "b", "c"]),
        ("shop.eu.Customer.card.number", ["a", "b", "c"]),
    ] {
        let mut source = source(&schema);
        source
            .tags
            .insert(path.into(), vec!["OTHER".into(), "PII".into()]);
        source.tags.insert("**.name".into(), vec!["PUBLIC".into()]);
        let written = masking(json!({"tag": "PII"}), source).written(&framed(b"\x02a\x02b\x02c"));
        assert_eq!(written, framed(&kept.map(sized).concat()), "{path}");
    }
}

/// A type as Connect's converters write it, a value of it, and its zero.
fn connect_types() -> Vec<(Value, &'static [u8], &'static [u8])> {
    let text =
        |name: &str| json!({"type": "string", "connect.name": format!("io.debezium.{name}")});
    let decimal = json!({
        "type": "bytes", "scale": -2, "precision": 64, "logicalType": "decimal",
        "connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "-2"},
    });
    let allowed = json!({"connect.parameters": {"allowed": "ok,sad"}});
    vec![
        (decimal, b"\x30\x39", b"\0"),
        (
            text("data.Uuid"),
            b"123e4567-e89b-12d3-a456-426614174000",
            b"00000000-0000-0000-0000-000000000000",
        ),
        (
            text("time.ZonedTimestamp"),
            b"1984-02-29T10:15:30.5Z",
            b"1970-01-01T00:00:00Z",
        ),
        (text("time.ZonedTime"), b"10:15:30Z", b"00:00:00Z"),
        (text("time.IsoDate"), b"1984-02-29Z", b"1970-01-01Z"),
        (
            text("time.Interval"),
            b"P1Y2M3DT4H5M6.78S",
            b"P0Y0M0DT0H0M0S",
        ),
        (with(text("data.Enum"), allowed), b"sad", b"ok"),
    ]
}

#[test]
fn what_connects_sinks_parse_gets_a_value_that_they_can() {
    let in_header = json!({"field": "f", "action": "encrypt", "encrypt": {"inHeader": true}});
    for (kind, value, zero) in connect_types() {
        let schema = source(record("R", &[("f", kind.clone())]));
        let (sent, zero) = (framed(&sized(value)), framed(&sized(zero)));
        assert_eq!(
            masking(json!({"field": "f"}), schema.clone()).written(&sent),
            zero,
            "{kind}"
        );

        let encrypt = json!({"field": "f", "action": "encrypt"});
        if kind["type"] == "string" {
            let in_place = world(encrypt, schema);
            let written = in_place.written(&sent);
            assert!(written.value != sent.value && written.headers.is_empty());
            assert_eq!(in_place.read(&written), sent);
            continue;
        }
        let refusal = world(encrypt.clone(), schema.clone()).produce(&sent).0;
        assert!(refusal.unwrap_err().contains("inHeader"), "{kind}");

        let carrying = world(in_header.clone(), schema.clone());
        let written = carrying.written(&sent);
        assert_eq!(
            (&written.value, carrying.read(&written)),
            (&zero.value, sent.clone())
        );

        // An envelope that was stored in the field itself still opens.
        let earlier = world(encrypt, source(record("R", &[("f", kind["type"].clone())])));
        let written = earlier.written(&sent);
        assert_eq!(
            earlier.with_source(SchemaId::Id(1), schema).read(&written),
            sent
        );
    }
}

#[test]
fn debeziums_documents_numerics_and_geometries_stay_readable() {
    let named = |schema, name: &str| with(schema, json!({"connect.name": name}));
    let numeric = record("N", &[("scale", json!("int")), ("value", json!("bytes"))]);
    let geometry = record("G", &[("wkb", json!(["null", "bytes"]))]);
    let fields = [
        (
            "document",
            named(json!({"type": "string"}), "io.debezium.data.Json"),
        ),
        (
            "numeric",
            named(numeric, "io.debezium.data.VariableScaleDecimal"),
        ),
        ("home", named(geometry, "io.debezium.data.geometry.Point")),
    ];
    let schema = source(record("R", &fields));
    let row = |document: &str, numeric: &[u8], wkb: &[u8]| {
        framed(
            &[
                sized(document),
                vec![0],
                sized(numeric),
                vec![2],
                sized(wkb),
            ]
            .concat(),
        )
    };
    let point = |x: f64| {
        [
            b"\x01\x01\0\0\0".as_slice(),
            &x.to_le_bytes(),
            &x.to_le_bytes(),
        ]
        .concat()
    };
    let card = 4111111111111111_i64.to_be_bytes();
    let sent = row(r#"{"ssn":"1"}"#, &card, &point(52.5));
    let written = |selector| masking(selector, schema.clone()).written(&sent);
    assert_eq!(written(json!({})), row("{}", b"\0", &point(0.0)));
    assert_eq!(
        written(json!({"field": "document", "pointer": "/ssn"})),
        row(r#"{"ssn":""}"#, &card, &point(52.5))
    );
    assert_eq!(
        written(json!({"type": "detect", "detectors": ["credit-card"]})),
        row(r#"{"ssn":"1"}"#, b"\0", &point(52.5))
    );
}

#[test]
fn a_mask_that_is_no_time_of_day_or_no_timestamp_blocks() {
    let time = json!({"type": "int", "logicalType": "time-millis"});
    let zoned = json!({"type": "string", "connect.name": "io.debezium.time.ZonedTimestamp"});
    let noon = "2000-01-01T12:00:00Z";
    for (kind, sent, valid, written, invalid) in [
        (
            time,
            vec![8],
            json!({"int": 1}),
            vec![2],
            json!({"int": -1}),
        ),
        (
            zoned,
            sized("1984-02-29T10:15:30Z"),
            json!({"string": noon}),
            sized(noon),
            json!({"keepFirst": 4}),
        ),
    ] {
        let schema = source(record("R", &[("f", kind)]));
        let passed = |mask| {
            masking(json!({"field": "f", "mask": mask}), schema.clone())
                .produce(&framed(&sent))
                .0
        };
        assert_eq!(passed(valid), Ok(framed(&written)));
        assert!(passed(invalid).unwrap_err().contains("schema"));
    }
}

/// A type and a value of it. `defined` has the named types so far.
fn random_type(random: &mut Rng, depth: usize, defined: &mut Vec<(String, Avro)>) -> (Value, Avro) {
    let name = format!("n{}.T{}", random.u8(..2), random.u64(..));
    let (schema, value) = match random.usize(..if depth == 0 { 8 } else { 13 }) {
        0 => return (json!("null"), Avro::Null),
        1 => return (json!({"type": "long"}), Avro::Long(random.i64(..))),
        2 => return (json!("double"), Avro::Double(random.f64())),
        3 => {
            return (
                json!({"type": "int", "logicalType": "time-millis"}),
                Avro::TimeMillis(7),
            );
        }
        4 if !defined.is_empty() => {
            let (name, value) = defined[random.usize(..defined.len())].clone();
            return (name.into(), value);
        }
        4 | 5 => return (json!("string"), "secret".into()),
        6 => (
            json!({"type": "fixed", "size": 2}),
            Avro::Fixed(2, vec![1, 2]),
        ),
        7 => (
            json!({"type": "enum", "symbols": ["A", "B"]}),
            Avro::Enum(1, "B".into()),
        ),
        8 => {
            let (items, item) = random_type(random, depth - 1, defined);
            return (
                json!({"type": "array", "items": items}),
                Avro::Array(vec![item; 2]),
            );
        }
        9 => {
            let (values, value) = random_type(random, depth - 1, defined);
            let union = json!(["boolean", {"type": "map", "values": values}]);
            return (
                union,
                Avro::Union(1, Box::new(Avro::Map([("k".into(), value)].into()))),
            );
        }
        _ => {
            let field = |at| {
                let (kind, value) = random_type(random, depth - 1, defined);
                (
                    json!({"name": format!("f{at}"), "type": kind}),
                    (format!("f{at}"), value),
                )
            };
            let (fields, values): (Vec<_>, _) = (0..3).map(field).unzip();
            (
                json!({"type": "record", "fields": fields}),
                Avro::Record(values),
            )
        }
    };
    defined.push((name.clone(), value.clone()));
    (with(schema, json!({"name": name})), value)
}

#[test]
fn random_schemas_are_read_as_apache_avro_reads_them_and_damaged_ones_never_panic() {
    let mut random = Rng::with_seed(5);
    let rule = json!({"type": "pattern-match", "regex": "secret", "mask": {"string": "public"}});
    for _ in 0..200 {
        let (kind, value) = random_type(&mut random, 3, &mut Vec::new());
        let text = record("Top", &[("top", kind), ("last", json!("string"))]);
        let value = Avro::Record(vec![
            ("top".into(), value),
            ("last".into(), "secret".into()),
        ]);
        let theirs = apache_avro::Schema::parse(text.clone()).unwrap();
        let writer = GenericDatumWriter::builder(&theirs).build().unwrap();
        let datum = writer.write_value_to_vec(value.clone()).unwrap();

        let written: Message = masking(rule.clone(), source(&text)).written(&framed(&datum));
        let reader = GenericDatumReader::builder(&theirs).build().unwrap();
        let read = reader.read_value(&mut &written.bytes()[5..]).unwrap();
        assert_eq!(
            format!("{read:?}"),
            format!("{value:?}").replace("secret", "public")
        );

        for _ in 0..5 {
            let broken = damaged(&mut random, text.to_string().as_bytes());
            let schema = Schema::compile(&source(String::from_utf8_lossy(&broken)));
            assert!(schema.measure(&datum).unwrap_or(0) <= datum.len());
        }
    }
}

//! `mask.date` in every format, judged by apache-avro, prost-reflect and Arrow's casts.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use prost_reflect::prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};
use topicveil_engine::*;

use crate::world::{Message, World, damaged, framed, rule_set};

const DAY: i64 = 86_400;
/// 1984-07-23, and 1969-12-31, in days: each with the first of its month and of its year.
const DAYS: [[i64; 3]; 2] = [[5317, 5295, 5113], [-1, -31, -365]];

fn masking(masks: &[Value]) -> World {
    let rule = |mask| json!({"field": "born", "action": "mask", "mask": mask});
    World::new(masks.iter().map(rule).collect())
}

fn by(precision: &str) -> World {
    masking(&[json!({"date": precision})])
}

/// What is written, which a second hop leaves alone and nobody takes for plaintext.
fn masked(world: &World, message: &Message) -> Message {
    let written = world.written(message);
    assert_eq!(world.written(&written), written);
    assert_eq!(world.observe(&written), []);
    assert_eq!(world.fetch(&written), (Ok(written.clone()), vec![]));
    assert_eq!(world.observe(message).is_empty(), written == *message);
    written
}

fn in_json(world: &World, born: impl Into<Value>) -> Value {
    let message = Message::of(json!({"born": born.into()}).to_string());
    masked(world, &message).json()["born"].take()
}

fn in_json_schema(world: World, schema: &Value, born: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"born": schema}});
    let world = world.with_schema(SchemaFormat::Json, schema);
    let written = masked(
        &world,
        &framed(json!({"born": born}).to_string().as_bytes()),
    );
    serde_json::from_slice::<Value>(&written.bytes()[5..]).unwrap()["born"].take()
}

fn in_connect(world: &World, kind: &str, name: &str, born: Value) -> Value {
    let field = json!({"field": "born", "type": kind, "name": name});
    let schema = json!({"type": "struct", "fields": [field]});
    let message = Message::of(json!({"schema": schema, "payload": {"born": born}}).to_string());
    masked(world, &message).json()["payload"]["born"].take()
}

/// The field is optional, and follows one of its type that no rule names.
fn in_avro(world: World, kind: &Value, born: i64) -> i64 {
    let person = |kind: &Value| {
        let fields =
            json!([{"name": "seen", "type": kind}, {"name": "born", "type": ["null", kind]}]);
        json!({"type": "record", "name": "Person", "fields": fields})
    };
    let schema = person(kind);
    let parsed = apache_avro::Schema::parse(schema.clone()).unwrap();
    let number = |number: i64| match kind["type"] == "int" {
        true => Avro::Int(number.try_into().unwrap()),
        false => Avro::Long(number),
    };
    let record = Avro::Record(vec![
        ("seen".into(), number(born)),
        ("born".into(), Avro::Union(1, Box::new(number(born)))),
    ]);
    // The writer takes no bare number for some logical types, which are encoded as their base is.
    let base = apache_avro::Schema::parse(person(&kind["type"])).unwrap();
    let writer = GenericDatumWriter::builder(&base).build().unwrap();
    let message = framed(&writer.write_value_to_vec(record).unwrap());
    let written = masked(&world.with_schema(SchemaFormat::Avro, schema), &message);
    let reader = GenericDatumReader::builder(&parsed).build().unwrap();
    let read = Value::try_from(reader.read_value(&mut &written.bytes()[5..]).unwrap()).unwrap();
    assert_eq!(read["seen"], born);
    read["born"].as_i64().unwrap()
}

fn logical(kind: &str, name: &str) -> Value {
    json!({"type": kind, "logicalType": name})
}

/// The last instant of each of `DAYS`, a precision, and what it must become.
fn cases(per_day: i64) -> impl Iterator<Item = (i64, &'static str, i64)> {
    DAYS.into_iter().flat_map(move |[day, month, year]| {
        let last = (day + 1) * per_day - 1;
        [
            (last, "month", month * per_day),
            (last, "year", year * per_day),
        ]
    })
}

#[test]
fn a_string_keeps_its_spelling_and_its_offset() {
    for (before, month) in [
        ("1984-07-23", "1984-07-01"),
        ("1984-07", "1984-07"),
        ("0001-07-31", "0001-07-01"),
        ("9999-07-31Z", "9999-07-01Z"),
        ("1984-07-23-05:00", "1984-07-01-05:00"),
        ("1984-07-23T10:15", "1984-07-01T00:00"),
        ("1984-07-23T10:15:30+02:00", "1984-07-01T00:00:00+02:00"),
        ("1955-07-31t23:59:60.123z", "1955-07-01t00:00:00.000z"),
        ("1984-07-23 10:15:30,5 -0330", "1984-07-01 00:00:00,0 -0330"),
        (
            "1884-07-23 10:15:30+00:53:28",
            "1884-07-01 00:00:00+00:53:28",
        ),
        ("1984-07-23 10:15:30 UTC", "1984-07-01 00:00:00 UTC"),
        ("19840723T101530+02", "19840701T000000+02"),
    ] {
        assert_eq!(in_json(&by("month"), before), month);
        assert_eq!(in_json(&by("year"), before), month.replacen("07", "01", 1));
    }
    let list = in_json(&by("year"), json!(["1984-02-29", null, "soon"]));
    assert_eq!(list, json!(["1984-01-01", null, ""]));
}

#[test]
fn what_is_not_certainly_a_date_gets_the_constant() {
    let long = 9_999_999_999_i64;
    let custom = masking(&[json!({"date": "year", "string": "?", "int": -1, "long": long})]);
    for text in [
        "03/04/1980",
        "19840723",
        "1984",
        "1983-02-29",
        "1984-13-01",
        "1984-W30-1",
        "1984-07-23-05",
        "1984-07-23T",
        "1984-07-23T25:00",
        "1984-01-01 Ann",
        "1984-01-01T00:00:00Z 4111111111111111",
        "1984-07-23T10:15:30+02:00[Europe/Paris]",
        "born 1984-07-23",
        "１９８４-07-23",
    ] {
        assert_eq!(in_json(&by("year"), text), "", "{text}");
        assert_eq!(in_json(&custom, text), "?", "{text}");
    }
    assert_eq!(in_json(&by("year"), 5317), 0);
    assert_eq!(in_json(&custom, 5317), -1);
    assert_eq!(in_json(&custom, 459_425_730_000_i64), long);
    assert_eq!(in_avro(custom, &json!({"type": "long"}), 5317), long);
    let time = logical("int", "time-millis");
    assert_eq!(in_avro(by("year"), &time, 5317), 0);
}

#[test]
fn a_date_that_equals_the_constant_is_coarsened_all_the_same() {
    let world = || masking(&[json!({"date": "year", "int": -1})]);
    for born in [-1, i32::MAX.into()] {
        assert_eq!(in_avro(world(), &logical("int", "date"), born), -365);
    }
}

#[test]
fn avro_dates_and_timestamps_keep_their_unit() {
    let mut kinds = vec![(logical("int", "date"), 1)];
    for (unit, digits) in [("millis", 3), ("micros", 6), ("nanos", 9)] {
        for name in ["timestamp", "local-timestamp"] {
            let kind = logical("long", &format!("{name}-{unit}"));
            for extreme in [i64::MIN, i64::MIN + 1] {
                assert_eq!(in_avro(by("year"), &kind, extreme), 0, "{kind}");
            }
            kinds.push((kind, DAY * 10_i64.pow(digits)));
        }
    }
    for (kind, per_day) in kinds {
        for (before, precision, after) in cases(per_day) {
            assert_eq!(in_avro(by(precision), &kind, before), after, "{kind}");
        }
    }
}

#[test]
fn an_avro_record_may_be_defined_twice_with_and_without_a_date() {
    let inner =
        |kind| json!({"type": "record", "name": "In", "fields": [{"name": "n", "type": kind}]});
    let fields = json!([
        {"name": "born", "type": inner(logical("int", "date"))},
        {"name": "other", "type": inner(json!("int"))},
    ]);
    let schema = json!({"type": "record", "name": "Out", "fields": fields});
    let world = by("year").with_schema(SchemaFormat::Avro, schema);
    assert_eq!(masked(&world, &framed(&[6, 6])), framed(&[0, 6]));
}

#[test]
fn connects_and_debeziums_names_give_the_unit_under_each_converter() {
    for (name, per_day) in [
        ("org.apache.kafka.connect.data.Date", 1),
        ("org.apache.kafka.connect.data.Timestamp", DAY * 1000),
        ("io.debezium.time.Date", 1),
        ("io.debezium.time.Timestamp", DAY * 1000),
        ("io.debezium.time.MicroTimestamp", DAY * 1_000_000),
        ("io.debezium.time.NanoTimestamp", DAY * 1_000_000_000),
    ] {
        let (avro, connect) = match per_day {
            1 => ("int", "int32"),
            _ => ("long", "int64"),
        };
        let avro = json!({"type": avro, "connect.name": name});
        let titled = json!({"oneOf": [{"type": "null"}, {"type": "integer", "title": name}]});
        for (before, precision, after) in cases(per_day) {
            let world = || by(precision);
            assert_eq!(in_avro(world(), &avro, before), after, "{name}");
            assert_eq!(in_connect(&world(), connect, name, before.into()), after);
            assert_eq!(in_json_schema(world(), &titled, before.into()), after);
        }
    }
    for (name, before, after) in [
        (
            "ZonedTimestamp",
            "1984-07-23T10:15:30.5Z",
            "1984-01-01T00:00:00.0Z",
        ),
        ("ZonedTimestamp", "infinity", "1970-01-01T00:00:00Z"),
        ("IsoDate", "1984-07-23Z", "1984-01-01Z"),
    ] {
        let name = format!("io.debezium.time.{name}");
        assert_eq!(
            in_connect(&by("year"), "string", &name, before.into()),
            after
        );
    }
}

#[test]
fn the_mask_is_valid_under_a_json_schema_or_the_record_is_blocked() {
    let either = json!({"oneOf": [{"format": "date"}, {"format": "date-time"}]});
    let rows = json!([
        [{"format": "date"}, "1984-07-23", "1984-01-01"],
        [{"format": "date"}, "23.7.1984", "1970-01-01"],
        [{"format": "date-time"}, "1955-07-23T10:15:30-07:00", "1955-01-01T00:00:00-07:00"],
        [either, "1984-07-23T10:15:30Z", "1984-01-01T00:00:00Z"],
        [{"enum": ["1990-05-05", "1984-07-23"]}, "1984-07-23", "1990-05-05"],
        [{"type": "integer", "title": "io.debezium.time.Date", "minimum": 5200}, 5317, 5200],
    ]);
    for [schema, before, after] in serde_json::from_value::<Vec<[Value; 3]>>(rows).unwrap() {
        assert_eq!(
            in_json_schema(by("year"), &schema, before),
            after,
            "{schema}"
        );
    }
    let schema = json!({"properties": {"born": {"format": "date"}}});
    let world = masking(&[json!({"date": "year", "string": "?"})]);
    let world = world.with_schema(SchemaFormat::Json, schema);
    let reason = world.produce(&framed(br#"{"born":"soon"}"#)).0.unwrap_err();
    assert!(reason.contains("would not be valid"), "{reason}");
}

/// `born` is of the type `kind`, and has these fields.
fn in_protobuf(precision: &str, kind: &str, fields: &[(&str, i64)]) -> Vec<i64> {
    use prost_reflect::Value::{I32, I64, Message};
    let date = r#"syntax = "proto3"; package google.type;
        message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"#;
    let person = format!(
        r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
        import "google/type/date.proto"; message Person {{ {kind} born = 1; }}"#
    );
    let mut pool = DescriptorPool::global();
    for (name, text) in [("google/type/date.proto", date), ("person.proto", &person)] {
        let file = protox::file::File::from_source(name, text).unwrap();
        pool.add_file_descriptor_proto(file.into()).unwrap();
    }
    let mut born = DynamicMessage::new(pool.get_message_by_name(kind).unwrap());
    for &(name, number) in fields {
        let value = match name {
            "seconds" => I64(number),
            _ => I32(number.try_into().unwrap()),
        };
        born.set_field_by_name(name, value);
    }
    let descriptor = pool.get_message_by_name("Person").unwrap();
    let mut before = DynamicMessage::new(descriptor.clone());
    before.set_field_by_name("born", Message(born));
    let world = by(precision).with_schema(SchemaFormat::Protobuf, person);
    let written = masked(&world, &framed(&[&[0], &*before.encode_to_vec()].concat()));
    let after = DynamicMessage::decode(descriptor, &written.bytes()[6..]).unwrap();
    let born = after.get_field_by_name("born").unwrap();
    let number = |(name, _): &(&str, i64)| {
        let value = born.as_message().unwrap().get_field_by_name(name).unwrap();
        value.as_i64().or(value.as_i32().map(Into::into)).unwrap()
    };
    fields.iter().map(number).collect()
}

#[test]
fn protobuf_timestamps_and_dates_are_coarsened_field_by_field() {
    for (seconds, precision, after) in cases(DAY) {
        let fields = [("seconds", seconds), ("nanos", 999)];
        let written = in_protobuf(precision, "google.protobuf.Timestamp", &fields);
        assert_eq!(written, [after, 0]);
    }
    for (precision, [year, month, day], after) in [
        ("year", [1955, 7, 23], [1955, 1, 1]),
        ("month", [1955, 7, 23], [1955, 7, 1]),
        ("year", [1955, 0, 0], [1955, 0, 0]),
        ("month", [0, 7, 23], [0, 7, 1]),
        ("month", [19_550_723, 723, -1], [0, 0, 0]),
    ] {
        let fields = [("year", year), ("month", month), ("day", day)];
        assert_eq!(in_protobuf(precision, "google.type.Date", &fields), after);
    }
}

#[cfg(feature = "arrow")]
#[test]
fn arrow_columns_keep_their_type() {
    use std::sync::Arc;

    use arrow_array::{RecordBatch, StringArray};
    use arrow_schema::DataType::{Date32, Date64, Timestamp};
    use arrow_schema::TimeUnit::*;

    let zoned = Timestamp(Microsecond, Some("+00:00".into()));
    let plain = [Second, Millisecond, Microsecond, Nanosecond].map(|it| Timestamp(it, None));
    for kind in plain.into_iter().chain([zoned, Date32, Date64]) {
        let rows = |texts: [&str; 2]| {
            let column = arrow_cast::cast(&StringArray::from(texts.to_vec()), &kind).unwrap();
            assert_eq!(column.null_count(), 0);
            RecordBatch::try_from_iter([("born", column)]).unwrap()
        };
        let before = rows(["1984-07-23T10:15:30", "1969-12-31T23:59:59"]);
        let schema = Schema::of_arrow(before.schema().fields()).unwrap();
        let table = Table::new(Arc::new(schema), before).unwrap();
        let (world, mut outcome) = (by("month"), Outcome::default());
        let changes = [0, 1].map(|row| {
            let (rules, row) = (&world.rules, table.row(row));
            rules.produce_unframed(row, &world, &mut outcome).unwrap();
            outcome.value().unwrap().to_vec()
        });
        let after = table.rebuild(changes.iter().map(Vec::as_slice).enumerate());
        let expected = rows(["1984-07-01T00:00:00", "1969-12-01T00:00:00"]);
        assert_eq!(after.unwrap(), expected, "{kind}");
    }
}

#[test]
fn a_cell_is_coarsened_and_a_survey_knows_it_for_a_mask() {
    let (world, schema) = (by("year"), Schema::of_cells(&[vec!["born".into()]]));
    let is_mask = |row: &[u8]| {
        let (mut seen, row) = (Vec::new(), Unframed::new(&schema, row));
        let visit = &mut |leaf: &Leaf| seen.push(leaf.is_mask);
        world.rules.survey_unframed(row, &world, visit).unwrap();
        seen == [true]
    };
    for (before, after) in [("1984-07-23 10:15", "1984-01-01 00:00"), ("5317", "")] {
        let (mut row, mut outcome) = (Vec::new(), Outcome::default());
        push_cell(Some(before.as_bytes()), &mut row);
        let (rules, value) = (&world.rules, Unframed::new(&schema, &row));
        rules.produce_unframed(value, &world, &mut outcome).unwrap();
        let written = outcome.value().unwrap();
        assert_eq!(split_cells(written).unwrap(), [Some(after.as_bytes())]);
        assert_eq!((is_mask(&row), is_mask(written)), (false, true));
    }
}

#[test]
fn several_masks_show_no_more_than_any_one() {
    for (other, after) in [
        (json!({"date": "month"}), "1984-01-01"),
        (json!({}), ""),
        (json!({"string": "hidden"}), "hidden"),
        (json!({"keepLast": 2}), ""),
    ] {
        let mut masks = [json!({"date": "year"}), other];
        for _ in 0..2 {
            for before in ["1984-07-23", "1984-07-01", "1984-01-01"] {
                let world = masking(&masks);
                let written = world.written(&Message::of(json!({"born": before}).to_string()));
                assert_eq!(written.json()["born"], after, "{masks:?} {before}");
                assert_eq!(masked(&world, &written), written);
            }
            masks.reverse();
        }
    }
}

#[test]
fn a_coarse_date_can_be_encrypted_and_survives_a_second_hop() {
    let world = World::new(json!([
        {"field": "born", "action": "mask", "mask": {"date": "year"}},
        {"field": "born", "type": "pattern-match", "regex": "19.*", "action": "encrypt"},
    ]));
    let written = world.written(&Message::of(r#"{"born":"1984-07-23"}"#));
    assert!(written.text().contains("tv1:"));
    assert_eq!(world.written(&written), written);
    assert_eq!(world.read(&written).json()["born"], "1984-01-01");
}

#[test]
fn options_that_cannot_work_with_a_date_are_refused() {
    for (mut rule, cause) in [
        (json!({"mask": {"keepFirst": 4}}), "`keepFirst`"),
        (json!({"mask": {"keepLast": 4}}), "`keepLast`"),
        (json!({"type": "detect"}), "`type: detect`"),
        (json!({"in": "payload"}), "`in: payload`"),
    ] {
        rule["action"] = "mask".into();
        rule["mask"]["date"] = "year".into();
        let set = rule_set("shop/r", json!({"rules": [rule]}));
        let error = validate(&set.spec).unwrap_err().to_string();
        assert!(
            error.contains("mask.date") && error.contains(cause),
            "{error}"
        );
    }
}

/// Days since 1970, counted without the engine's calendar.
fn days(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = (year - i64::from(month < 3), (month + 9) % 12);
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469
}

#[test]
fn any_instant_becomes_the_first_of_its_period_and_damage_leaks_nothing() {
    let mut random = Rng::with_seed(1984);
    let micros = logical("long", "timestamp-micros");
    let shape = r"^(\d{4}-?\d\d(-?01([Tt ][0:.,]+)?)? ?([Zz]|[+-][\d:]{2,8})?)?$";
    let shape = regex::Regex::new(shape).unwrap();
    for _ in 0..300 {
        let (year, month) = (random.i64(1..=9999), random.i64(1..=12));
        let length = days(year + month / 12, month % 12 + 1, 1) - days(year, month, 1);
        let (day, second) = (random.i64(1..=length), random.i64(0..DAY));
        let (precision, first) = [("year", 1), ("month", month)][random.usize(..2)];
        let instant =
            (days(year, month, day) * DAY + second) * 1_000_000 + random.i64(0..1_000_000);
        let expected = days(year, first, 1) * DAY * 1_000_000;
        assert_eq!(in_avro(by(precision), &micros, instant), expected);
        in_avro(by(precision), &micros, random.i64(..));

        let (world, hour, minute) = (by(precision), second / 3600, second / 60 % 60);
        let text = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:17.25-03:30");
        let expected = format!("{year:04}-{first:02}-01T00:00:00.00-03:30");
        assert_eq!(in_json(&world, &*text), expected);
        for _ in 0..10 {
            let text = damaged(&mut random, text.as_bytes());
            let written = in_json(&world, String::from_utf8_lossy(&text));
            assert!(shape.is_match(written.as_str().unwrap()), "{written}");
        }
    }
}

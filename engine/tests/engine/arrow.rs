//! Arrow tables. Arrow's own JSON reader and writer make the input and judge the output.

use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde_json::{Value, json};
use topicveil_engine::*;

use crate::world::{Message, World, random_text};

fn table(rows: &RecordBatch) -> Table {
    let schema = Schema::of_arrow(rows.schema().fields()).unwrap();
    Table::new(Arc::new(schema), rows.clone()).unwrap()
}

type Step = fn(&TopicRules, Unframed, &dyn Resources, &mut Outcome) -> Result<(), Need>;

/// The rows that are not blocked, and each row's findings.
fn try_run(
    world: &World,
    step: Step,
    rows: &RecordBatch,
) -> (Result<RecordBatch, TableError>, Vec<Vec<Finding>>) {
    let (table, mut outcome) = (table(rows), Outcome::default());
    let (mut kept, mut findings) = (Vec::new(), Vec::new());
    for row in 0..table.len() {
        step(&world.rules, table.row(row), world, &mut outcome).unwrap();
        findings.push(outcome.findings().iter().map(|it| (**it).clone()).collect());
        if outcome.verdict() != Verdict::Blocked {
            kept.push((row, outcome.value().unwrap_or_default().to_vec()));
        }
    }
    let kept = kept.iter().map(|(row, bytes)| (*row, &bytes[..]));
    (table.rebuild(kept), findings)
}

fn written(world: &World, rows: &RecordBatch) -> RecordBatch {
    let (rows, _) = try_run(world, TopicRules::produce_unframed, rows);
    rows.unwrap()
}

fn read(world: &World, rows: &RecordBatch) -> RecordBatch {
    try_run(world, TopicRules::fetch_unframed, rows).0.unwrap()
}

fn from_json(fields: Fields, rows: &[Value]) -> RecordBatch {
    let schema = Arc::new(arrow_schema::Schema::new(fields));
    let builder = arrow_json::ReaderBuilder::new(schema);
    let mut decoder = builder.build_decoder().unwrap();
    decoder.serialize(rows).unwrap();
    decoder.flush().unwrap().unwrap()
}

fn to_json(rows: &RecordBatch) -> Vec<Value> {
    let builder = arrow_json::WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = builder.build::<_, arrow_json::writer::JsonArray>(Vec::new());
    writer.write(rows).unwrap();
    writer.finish().unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}

fn field(name: &str, kind: DataType) -> Field {
    Field::new(name, kind, true)
}

fn dictionary(values: DataType) -> DataType {
    DataType::Dictionary(Box::new(DataType::Int32), Box::new(values))
}

fn map(values: DataType) -> DataType {
    let pair = vec![
        Field::new("key", DataType::Utf8, false),
        field("value", values),
    ];
    let entries = Field::new("entries", DataType::Struct(pair.into()), false);
    DataType::Map(Arc::new(entries), false)
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn texts(kind: &DataType, values: &[&str]) -> ArrayRef {
    arrow_cast::cast(&StringArray::from(values.to_vec()), kind).unwrap()
}

/// Whether the text is anywhere in the array's memory, in use or not.
fn lingers(array: &dyn Array, text: &str) -> bool {
    let data = array.to_data();
    let has = |bytes: &[u8]| bytes.windows(text.len()).any(|it| it == text.as_bytes());
    let mut children = data.child_data().iter();
    data.buffers().iter().any(|it| has(it))
        || children.any(|it| lingers(&make_array(it.clone()), text))
}

fn people() -> RecordBatch {
    let card = DataType::Struct(
        vec![
            field("number", DataType::Utf8),
            field("pin", DataType::Int16),
        ]
        .into(),
    );
    let fields = vec![
        field("id", DataType::Int64),
        field("email", DataType::Utf8),
        field("card", card),
        field("notes", DataType::new_list(DataType::Utf8, true)),
        field("visits", map(DataType::Int32)),
    ];
    let rows = [
        json!({"id": 1, "email": "ann@example.com", "card": {"number": "4111", "pin": 7},
            "notes": ["a", null], "visits": {"ann@example.com": 2}}),
        json!({"id": 2, "email": "bob@example.com", "notes": []}),
    ];
    from_json(fields.into(), &rows)
}

#[test]
fn a_column_with_no_change_is_handed_on_as_the_same_array() {
    let world = World::new(json!([
        {"field": "card.number", "action": "encrypt"},
        {"field": "email", "action": "report"},
    ]));
    let before = people();
    let stored = written(&world, &before);
    let opened = read(&world, &stored);
    assert_eq!(opened, before);
    assert!(!lingers(stored.column(2), "4111"));
    let pin = |rows: &RecordBatch| rows.column(2).as_struct().column(1).clone();
    for after in [stored, opened] {
        let same = |at: &usize| Arc::ptr_eq(before.column(*at), after.column(*at));
        assert_eq!((0..5).filter(same).collect::<Vec<_>>(), [0, 1, 3, 4]);
        assert!(Arc::ptr_eq(&pin(&before), &pin(&after)));
    }
}

#[test]
fn every_type_is_shown_to_a_survey_and_masked() {
    let decimal = Decimal128Array::from(vec![-125]).with_precision_and_scale(20, 2);
    let fixed = FixedSizeBinaryArray::try_from_iter([b"ab"].into_iter());
    let of = |kind: DataType, text| texts(&kind, &[text]);
    let number = |kind| arrow_cast::cast(&Int64Array::from(vec![86]), &kind).unwrap();
    for (array, shown, masked) in [
        (of(DataType::LargeUtf8, "é"), "é", ""),
        (of(DataType::Utf8View, "é"), "é", ""),
        (of(DataType::BinaryView, "b"), "b", ""),
        (of(DataType::LargeBinary, "b"), "b", ""),
        (of(dictionary(DataType::Utf8), "c"), "c", ""),
        (number(dictionary(DataType::Int64)), "86", "0"),
        (of(DataType::Boolean, "true"), "true", "false"),
        (of(DataType::Int8, "-128"), "-128", "0"),
        (of(DataType::UInt16, "65535"), "65535", "0"),
        (of(DataType::UInt32, "4294967295"), "4294967295", "0"),
        (
            of(DataType::UInt64, "18446744073709551615"),
            "18446744073709551615",
            "0",
        ),
        (of(DataType::Float32, "-0.5"), "-0.5", "0"),
        (of(DataType::Float64, "2.25"), "2.25", "0"),
        (of(DataType::Date32, "1969-12-31"), "-1", "0"),
        (
            number(DataType::Timestamp(TimeUnit::Second, None)),
            "86",
            "0",
        ),
        (of(DataType::Decimal256(50, 1), "-7.5"), "-7.5", "0.0"),
        (Arc::new(decimal.unwrap()), "-1.25", "0.00"),
        (Arc::new(fixed.unwrap()), "ab", "\0\0"),
    ] {
        let world = World::new(json!([{"field": "it", "action": "mask"}]));
        let survey = |rows: &RecordBatch| {
            let (table, mut seen) = (table(rows), Vec::new());
            let visit = &mut |leaf: &Leaf| seen.push((leaf.field.into(), leaf.text.to_vec()));
            let unread = world.rules.survey_unframed(table.row(0), &world, visit);
            assert_eq!(unread, Ok(None));
            seen
        };
        let before = batch([("it", array)]);
        let after = written(&world, &before);
        assert_eq!(after.schema(), before.schema());
        assert_eq!(survey(&before), [("it".to_owned(), shown.into())]);
        assert_eq!(survey(&after), [("it".to_owned(), masked.into())]);
    }
}

#[test]
fn what_rules_take_out_does_not_stay_in_a_dictionary_or_a_buffer() {
    const SECRET: &str = "a secret that is too long to be inline";
    let when = "record.id == 1";
    for kind in [
        DataType::Utf8,
        DataType::Utf8View,
        dictionary(DataType::Utf8),
    ] {
        let values = texts(&kind, &[SECRET, "another value, also of some length"]);
        let lists = arrow_cast::cast(&values, &DataType::new_list(kind, true)).unwrap();
        for column in [values, lists] {
            let ids = Arc::new(Int64Array::from(vec![1, 2]));
            let before = batch([("id", ids), ("it", column)]);
            assert!(lingers(before.column(1), SECRET));
            for (field, action) in [("it", "mask"), ("it", "encrypt"), ("id", "block")] {
                let world = World::new(json!([{"field": field, "action": action, "when": when}]));
                let after = written(&world, &before);
                assert!(!lingers(after.column(1), SECRET), "{action} {after:?}");
                assert_eq!(to_json(&after).pop(), to_json(&before).pop());
            }
        }
    }
}

#[test]
fn fetch_rules_and_filters_see_what_was_decrypted() {
    let world = World::new(json!([
        {"field": "email", "action": "encrypt"},
        {"field": "notes", "action": "encrypt"},
        {"field": "notes", "action": "mask", "direction": "fetch"},
        {"field": "id", "action": "mask", "direction": "fetch", "when": "record.email.startsWith('bob')"},
    ]));
    let stored = written(&world, &people());
    let opened = to_json(&read(&world, &stored));
    assert_eq!([&opened[0]["id"], &opened[1]["id"]], [1, 0]);
    assert_eq!(opened[0]["notes"], json!([]));

    let (table, mut outcome) = (table(&stored), Outcome::default());
    let filter =
        Filter::new("record.email == 'ann@example.com' && size(record.notes) == 0").unwrap();
    let test = |row: Unframed| filter.test_unframed(row, &world, &mut Outcome::default());
    assert_eq!(test(table.row(0)), Ok(None));
    for (row, holds) in [(0, true), (1, false)] {
        let row = table.row(row);
        world
            .rules
            .fetch_unframed(row, &world, &mut outcome)
            .unwrap();
        assert_eq!(test(row.rewritten(outcome.value())), Ok(Some(holds)));
    }
}

#[test]
fn the_keys_of_a_map_are_inspected() {
    let rule = json!({"field": "visits", "type": "detect", "action": "encrypt", "encrypt": {"key": "joins"}});
    let world = World::new(json!([rule]));
    let stored = written(&world, &people());
    assert!(!lingers(stored.column(4), "ann@"));
    assert_eq!(read(&world, &stored), people());
}

#[test]
fn a_mask_that_does_not_fit_its_column_is_an_error_that_names_the_row() {
    let world = World::new(json!([{"field": "it", "action": "mask", "mask": {"int": 300}}]));
    let rows = batch([("it", Arc::new(Int8Array::from(vec![None, Some(1)])))]);
    let (rows, _) = try_run(&world, TopicRules::produce_unframed, &rows);
    assert_eq!(rows, Err(TableError::Misfit(1)));
}

#[test]
fn a_rule_on_the_whole_payload_reads_a_row_and_cannot_replace_it() {
    let (table, mut outcome) = (table(&people()), Outcome::default());
    for (action, verdict, is_unwritable) in [
        ("report", Verdict::Unchanged, false),
        ("block", Verdict::Blocked, false),
        ("encrypt", Verdict::Blocked, true),
    ] {
        let world = World::new(json!([{"in": "payload", "type": "detect", "action": action}]));
        let produced = world
            .rules
            .produce_unframed(table.row(1), &world, &mut outcome);
        assert_eq!(produced, Ok(()));
        assert!(outcome.findings()[0].message.contains("email"));
        assert_eq!(
            (outcome.verdict(), outcome.is_unwritable()),
            (verdict, is_unwritable)
        );
    }
}

#[test]
fn columns_that_cannot_be_walked_are_refused() {
    let kind = DataType::ListView(Arc::new(field("item", DataType::Utf8)));
    let schema = Schema::of_arrow(&vec![field("it", kind.clone())].into());
    assert_eq!(schema.err(), Some(TableError::UnsupportedType(kind)));
    let other = Arc::new(Schema::of_arrow(&Fields::empty()).unwrap());
    assert_eq!(
        Table::new(other, people()).err(),
        Some(TableError::OtherColumns)
    );
}

#[test]
fn bytes_that_are_not_a_rows_changes_cause_no_panic() {
    let world = World::new(json!([{"action": "mask"}]));
    let (table, mut outcome) = (table(&people()), Outcome::default());
    let mut random = fastrand::Rng::with_seed(4);
    world
        .rules
        .produce_unframed(table.row(0), &world, &mut outcome)
        .unwrap();
    let changes = outcome.value().unwrap().to_vec();
    for _ in 0..500 {
        let bytes = crate::world::damaged(&mut random, &changes);
        let row = table.row(0).rewritten(Some(&bytes));
        world
            .rules
            .produce_unframed(row, &world, &mut outcome)
            .unwrap();
        if let Ok(rows) = table.rebuild([(0, &bytes[..])]) {
            assert_eq!(rows.num_rows(), 1);
            let mut columns = rows.columns().iter();
            assert!(columns.all(|it| it.to_data().validate_full().is_ok()));
        }
    }
}

const NAMES: [&str; 3] = ["a", "b", "c"];

fn random_fields(random: &mut fastrand::Rng, depth: usize) -> Fields {
    let names = &NAMES[..random.usize(1..=3)];
    let fields = names.iter().map(|it| field(it, random_type(random, depth)));
    fields.collect()
}

fn random_type(random: &mut fastrand::Rng, depth: usize) -> DataType {
    match random.u8(..if depth == 0 { 5 } else { 10 }) {
        0 => DataType::Utf8,
        1 => DataType::LargeUtf8,
        2 => DataType::Utf8View,
        3 => DataType::Int32,
        4 => DataType::Boolean,
        5 => DataType::new_list(random_type(random, depth - 1), true),
        6 => DataType::new_large_list(random_type(random, depth - 1), true),
        7 => map(random_type(random, depth - 1)),
        _ => DataType::Struct(random_fields(random, depth - 1)),
    }
}

fn random_value(random: &mut fastrand::Rng, kind: &DataType) -> Value {
    let count = random.usize(..=3);
    match kind {
        _ if random.u8(..6) == 0 => Value::Null,
        DataType::Int32 => random.i32(..).into(),
        DataType::Boolean => random.bool().into(),
        DataType::List(item) | DataType::LargeList(item) => (0..count)
            .map(|_| random_value(random, item.data_type()))
            .collect(),
        DataType::Map(entries, _) => {
            let DataType::Struct(pair) = entries.data_type() else {
                unreachable!()
            };
            let entry = |name: &&str| (name.to_string(), random_value(random, pair[1].data_type()));
            NAMES[..count].iter().map(entry).collect()
        }
        DataType::Struct(fields) => random_row(random, fields),
        _ => random_text(random).into(),
    }
}

fn random_row(random: &mut fastrand::Rng, fields: &Fields) -> Value {
    let member = |it: &Arc<Field>| (it.name().clone(), random_value(random, it.data_type()));
    fields.iter().map(member).collect()
}

/// The same types as an Avro schema, in which any value may be null.
fn avro_type(kind: &DataType, records: &mut usize) -> Value {
    let present = match kind {
        DataType::Int32 => json!("int"),
        DataType::Boolean => json!("boolean"),
        DataType::List(item) | DataType::LargeList(item) => {
            json!({"type": "array", "items": avro_type(item.data_type(), records)})
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(pair) = entries.data_type() else {
                unreachable!()
            };
            json!({"type": "map", "values": avro_type(pair[1].data_type(), records)})
        }
        DataType::Struct(fields) => {
            let field = |it: &Arc<Field>| json!({"name": it.name(), "type": avro_type(it.data_type(), records)});
            let fields: Vec<_> = fields.iter().map(field).collect();
            *records += 1;
            json!({"type": "record", "name": format!("R{records}"), "fields": fields})
        }
        _ => json!("string"),
    };
    json!(["null", present])
}

fn avro_value(json: &Value, schema: &apache_avro::Schema) -> Avro {
    use apache_avro::Schema::{Array, Map, Record, Union};
    match (json, schema) {
        (_, Union(union)) => {
            let branch = usize::from(!json.is_null());
            let inner = avro_value(json, &union.variants()[branch]);
            Avro::Union(branch as u32, Box::new(inner))
        }
        (_, Record(record)) => {
            let fields = record.fields.iter();
            let fields =
                fields.map(|it| (it.name.clone(), avro_value(&json[&it.name], &it.schema)));
            Avro::Record(fields.collect())
        }
        (Value::Array(items), Array(array)) => Avro::Array(
            items
                .iter()
                .map(|it| avro_value(it, &array.items))
                .collect(),
        ),
        (Value::Object(entries), Map(map)) => {
            let entries = entries.iter();
            let entries = entries.map(|(key, it)| (key.clone(), avro_value(it, &map.types)));
            Avro::Map(entries.collect())
        }
        (Value::Number(number), _) => Avro::Int(number.as_i64().unwrap() as i32),
        (Value::Bool(flag), _) => Avro::Boolean(*flag),
        _ => json.as_str().map_or(Avro::Null, Into::into),
    }
}

fn random_rule(random: &mut fastrand::Rng, direction: &str) -> Value {
    let segments = (0..random.usize(1..=3)).map(|_| ["a", "b", "c", "*"][random.usize(..4)]);
    let path = segments.collect::<Vec<_>>().join(".");
    let mut rule = match random.u8(..6) {
        0 | 1 if direction == "produce" => {
            json!({"action": "encrypt", "encrypt": {"key": "joins"}})
        }
        2 => json!({"action": "mask", "mask": {"string": "x", "int": -3}}),
        3 => json!({"action": "block", "type": "pattern-match", "regex": "(?s)a.*"}),
        _ => json!({"action": "mask"}),
    };
    match random.u8(..6) {
        0 => rule["pointer"] = "/a/1".into(),
        1 | 2 => rule["field"] = format!("**.{}", NAMES[random.usize(..3)]).into(),
        _ => rule["field"] = path.into(),
    }
    if random.u8(..5) == 0 {
        rule["when"] = "record.a == null".into();
    }
    rule["direction"] = direction.into();
    rule
}

/// The Avro walker is the model, and a deterministic key makes their envelopes equal.
#[test]
fn any_table_under_any_rules_fares_as_the_same_records_do_in_avro() {
    let (mut random, mut changed) = (fastrand::Rng::with_seed(12), 0);
    for _ in 0..300 {
        let fields = random_fields(&mut random, 3);
        let directions = ["produce", "produce", "fetch"];
        let rules = json!(directions.map(|it| random_rule(&mut random, it)));
        let text = avro_type(&DataType::Struct(fields.clone()), &mut 0)[1].clone();
        let world = World::new(rules.clone()).with_schema(SchemaFormat::Avro, &text);
        let avro = apache_avro::Schema::parse(text).unwrap();
        let writer = GenericDatumWriter::builder(&avro).build().unwrap();
        let reader = GenericDatumReader::builder(&avro).build().unwrap();
        let encode = |row: &Value| {
            let value = avro_value(row, &avro);
            crate::world::framed(&writer.write_value_to_vec(value).unwrap())
        };
        let decode =
            |it: Message| Value::try_from(reader.read_value(&mut &it.bytes()[5..]).unwrap());

        // A slice, so that no offset is zero.
        let all: Vec<_> = (0..8).map(|_| random_row(&mut random, &fields)).collect();
        let mut rows = from_json(fields, &all).slice(1, 6);
        for is_fetch in [false, true] {
            let (before, mut expected, mut expected_findings) = (to_json(&rows), vec![], vec![]);
            for message in before.iter().map(encode) {
                let (after, findings) = match is_fetch {
                    false => world.produce(&message),
                    true => world.fetch(&message),
                };
                expected.extend(after.ok().map(|it| decode(it).unwrap()));
                expected_findings.push(sorted(findings));
            }
            let step: Step = match is_fetch {
                false => TopicRules::produce_unframed,
                true => TopicRules::fetch_unframed,
            };
            let (after, findings) = try_run(&world, step, &rows);
            rows = after.unwrap();
            assert_eq!(to_json(&rows), expected, "{rules} {before:?}");
            let findings: Vec<_> = findings.into_iter().map(sorted).collect();
            assert_eq!(findings, expected_findings, "{rules} {before:?}");
            changed += usize::from(expected != before);
        }
    }
    assert!(changed > 200, "only {changed} tables were changed");
}

/// Avro's records have names, and its encoder writes a map's entries in any order.
fn sorted(findings: Vec<Finding>) -> Vec<String> {
    // The cure for a narrow type comes before a colon, and differs between a topic and a table.
    let unnamed = findings.into_iter().map(|it| Finding {
        record: None,
        message: it.message.rsplit(": ").next().unwrap().into(),
        ..it
    });
    let mut texts: Vec<_> = unnamed.map(|it| format!("{it:?}")).collect();
    texts.sort();
    texts
}

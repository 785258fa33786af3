//! A registry's schema in any format, and a record under it.
//!
//! Two bytes choose the format and the rules. Then come the schema, the record's body, a schema
//! that it may refer to as `other`, and a path of the registry's tags.
#![no_main]

use topicveil_engine::{
    Lookup, Resources, SchemaFormat, SchemaId, SchemaReference, SchemaSource, Unframed,
};
use topicveil_fuzz::checks::{rules, run, run_unframed, sections};
use topicveil_fuzz::world::{World, framed};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [format, choice, rest @ ..] = input else {
        return;
    };
    let [schema, body, other, tagged] = sections(rest);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let (format, schema) = match format % 5 {
        0 => (SchemaFormat::Avro, text(schema)),
        1 => (SchemaFormat::Json, text(schema)),
        2 => (SchemaFormat::Protobuf, text(schema)),
        3 => (
            SchemaFormat::Protobuf,
            base64_simd::STANDARD.encode_to_string(schema),
        ),
        _ => (SchemaFormat::Candidates, text(schema)),
    };
    let other = (!other.is_empty()).then(|| SchemaReference {
        name: "other".into(),
        text: text(other),
    });
    let tags = (!tagged.is_empty()).then(|| (text(tagged), vec!["PII".into()]));
    let source = SchemaSource {
        format,
        text: schema,
        references: other.into_iter().collect(),
        tags: tags.into_iter().collect(),
    };
    let world = World::new(rules(*choice)).with_source(SchemaId::Id(1), source);
    run(&world, &framed(body));

    let Lookup::Found(schema) = world.schema(&SchemaId::Id(1)) else {
        unreachable!("it was added above");
    };
    let written = run_unframed(&world, Unframed::new(schema, body));
    if let Some(written) = written.filter(|_| schema.measure(body) == Ok(body.len())) {
        assert_eq!(schema.measure(&written), Ok(written.len()));
    }
});

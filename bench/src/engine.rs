//! The engine and its baselines, taking turns on one thread.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use topicveil_engine::{Header, Outcome};

use crate::baselines::{self, PATTERNS, Work};
use crate::orders::{Codecs, Format, PERSONAL_FIELDS};
use crate::subject::Subject;

const TURN: Duration = Duration::from_millis(60);
/// As many records as the load generator puts in a batch.
const BATCH_RECORDS: usize = 256;

#[derive(Default)]
struct Cases<'a> {
    /// A name, the inputs, how many records each holds, and the work.
    all: Vec<(String, Vec<Vec<u8>>, usize, Work<'a>)>,
}

impl<'a> Cases<'a> {
    fn add(&mut self, name: impl ToString, records: &[Vec<u8>], work: Work<'a>) {
        self.all.push((name.to_string(), records.to_vec(), 1, work));
    }

    fn measure(mut self, repeats: usize) -> Result<Value> {
        let mut samples = vec![Vec::new(); self.all.len()];
        for _ in 0..repeats {
            for ((_, inputs, records, work), samples) in self.all.iter_mut().zip(&mut samples) {
                let (started, mut done) = (Instant::now(), 0);
                while started.elapsed() < TURN {
                    for input in &*inputs {
                        black_box(work(black_box(input))?);
                    }
                    done += inputs.len() * *records;
                }
                samples.push(started.elapsed().as_nanos() as f64 / done as f64);
            }
        }
        Ok(self.all.into_iter().map(|it| it.0).zip(samples).collect())
    }
}

fn engine(subject: Subject, headers: &'static [Header]) -> Work<'static> {
    let mut outcome = Outcome::default();
    Box::new(move |record| subject.produce(record, headers, &mut outcome))
}

pub fn measure(repeats: usize) -> Result<Value> {
    let codecs = Codecs::new()?;
    let mut cases = Cases::default();
    let with = |rules: &[Value]| anyhow::Ok(engine(Subject::of_rules(rules)?, &[]));
    let encrypt = PERSONAL_FIELDS.map(|field| json!({"field": field, "action": "encrypt"}));
    for format in [Format::Avro, Format::Json, Format::Protobuf] {
        for size in [200, 1000] {
            let (name, records) = (format!("{format:?} {size}"), codecs.orders(format, size)?);
            cases.add(&name, &records, with(&encrypt)?);
            cases.add(
                name + " baseline",
                &records,
                baselines::encrypting(&codecs, format)?,
            );
        }
        cases.add(
            format!("{format:?} 10000"),
            &codecs.orders(format, 10_000)?,
            with(&encrypt)?,
        );
    }

    let records = codecs.orders(Format::Avro, 1000)?;
    let pattern =
        |field: &str, regex: &str| json!({"field": field, "type": "pattern-match", "regex": regex});
    let mut rules: Vec<_> = PERSONAL_FIELDS
        .iter()
        .zip(PATTERNS)
        .map(|it| pattern(it.0, it.1))
        .collect();
    cases.add("regex", &records, with(&rules)?);
    cases.add("regex baseline", &records, baselines::matching(&codecs)?);
    rules.extend((3..500).map(|n| pattern(&format!("field{n}"), &format!("^{n}[a-z]+$"))));
    cases.add("500 rules", &records, with(&rules)?);

    let processors = json!([{"name": "caesar", "sha256": "0".repeat(64), "file": "caesar.wat"}]);
    let key = &[Header {
        name: b"encryptionKey",
        value: Some(b"3"),
    }];
    cases.add(
        "caesar",
        &records,
        engine(Subject::new(json!({"processors": processors}))?, key),
    );

    let (subject, mut outcome, mut leaving) =
        (Subject::of_rules(&encrypt)?, Outcome::default(), Vec::new());
    let arriving = &records[..BATCH_RECORDS];
    for record in arriving {
        subject.produce(record, &[], &mut outcome)?;
        leaving.extend_from_slice(outcome.value().unwrap_or_default());
    }
    for codec in ["lz4", "zstd"] {
        let work = baselines::recompressing(codec, &arriving.concat())?;
        cases
            .all
            .push((codec.into(), vec![leaving.clone()], BATCH_RECORDS, work));
    }
    cases.measure(repeats)
}

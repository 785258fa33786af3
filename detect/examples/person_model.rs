//! The half of training that must agree with the detector bit for bit; `detect/training/rebuild`
//! runs it. It reads standard input and writes standard output:
//!
//! - `pack`: the lexicon, from tab-separated lines to its table.
//! - `features`: from each JSON string, a line of `[start, end, features]` for its candidate words.
//! - `find WEIGHTS`: from each JSON string, a line of `[start, end, type]` for what is found.

use std::error::Error;
use std::io::{BufWriter, Write};

use topicveil_detect::training;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let input = std::io::read_to_string(std::io::stdin())?;
    let texts = input.lines().map(serde_json::from_str::<String>);
    let mut out = BufWriter::new(std::io::stdout().lock());
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["pack"] => {
            let words = input
                .lines()
                .map(lexicon_row)
                .collect::<Result<Vec<_>, _>>()?;
            out.write_all(&training::pack_lexicon(&words))?;
        }
        ["features"] => {
            for text in texts {
                let mut words = Vec::new();
                training::person_features(text?.as_bytes(), |start, end, features| {
                    words.push((start, end, features.to_vec()));
                });
                writeln!(out, "{}", serde_json::to_string(&words)?)?;
            }
        }
        ["find", weights] => {
            let (weights, mut spans) = (std::fs::read(weights)?, Vec::new());
            for text in texts {
                training::find_with_weights(&weights, text?.as_bytes(), &mut spans);
                let found: Vec<_> = spans
                    .iter()
                    .map(|s| (s.start, s.end, s.detector.name()))
                    .collect();
                writeln!(out, "{}", serde_json::to_string(&found)?)?;
            }
        }
        _ => return Err("usage: person_model pack | features | find WEIGHTS".into()),
    }
    Ok(out.flush()?)
}

fn lexicon_row(line: &str) -> Result<(&str, [u32; training::COLUMNS]), Box<dyn Error>> {
    let (word, columns) = line.split_once('\t').ok_or("a lexicon line has no tab")?;
    let columns = columns
        .split('\t')
        .map(str::parse)
        .collect::<Result<Vec<u32>, _>>()?;
    Ok((word, columns[..].try_into()?))
}

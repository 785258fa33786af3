use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::ValueHint;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use topicveil_detect::{Detectors, NOTICE, Span};
use topicveil_files::{Input, JsonLines};
use topicveil_rules::Detector;

/// Find PII in text: JSON Lines of {"text"} in, {"spans"} out, in UTF-8 byte offsets
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  $ echo '{"text": "write to ann@example.com"}' | topicveil detect
  {"spans":[{"start":9,"end":24,"type":"email"}]}

A line may also give a "field", whose name is evidence: {"text": "4155550132", "field": "phone"}.

Exit status: 0 every line was answered, whatever it held; 2 error."#)]
pub struct Args {
    /// What to look for, separated by commas [default: the first seven]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = detector())]
    detectors: Vec<Detector>,

    /// Print the credits and licences of the name lists and the model
    #[arg(long, alias = "licenses", exclusive = true)]
    licences: bool,

    /// JSON Lines, or `-` for standard input
    #[arg(default_value = "-", value_hint = ValueHint::FilePath)]
    file: PathBuf,
}

#[derive(serde::Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
    field: Option<String>,
}

pub fn detector() -> impl TypedValueParser<Value = Detector> {
    let known = || Detector::ALL.iter().copied();
    PossibleValuesParser::new(known().map(Detector::name)).try_map(move |name| {
        known()
            .find(|detector| detector.name() == name)
            .ok_or("no such detector")
    })
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    if args.licences {
        output.write_all(NOTICE.as_bytes())?;
    } else {
        answer(
            &mut Input::open(&args.file)?,
            Detectors::new(&args.detectors),
            &mut output,
        )?;
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// In pieces, because `write!` takes a good part of the time that the detectors do.
fn write_spans(spans: &[Span], output: &mut impl Write) -> io::Result<()> {
    output.write_all(br#"{"spans":["#)?;
    for (index, span) in spans.iter().enumerate() {
        output.write_all(if index == 0 { b"" } else { b"," })?;
        output.write_all(br#"{"start":"#)?;
        serde_json::to_writer(&mut *output, &span.start)?;
        output.write_all(br#","end":"#)?;
        serde_json::to_writer(&mut *output, &span.end)?;
        output.write_all(br#","type":""#)?;
        output.write_all(span.detector.name().as_bytes())?;
        output.write_all(br#""}"#)?;
    }
    output.write_all(b"]}\n")
}

fn answer(input: &mut Input, detectors: Detectors, output: &mut impl Write) -> anyhow::Result<()> {
    let file = input.name().to_owned();
    let (mut lines, mut spans) = (JsonLines::new(input), Vec::new());
    while let Some(line) = lines.next_line()? {
        // serde's own message could quote the text.
        let request: Request = serde_json::from_slice(line.text).map_err(|error| {
            let (line, byte) = (line.number, error.column());
            anyhow!(r#"{file}:{line}: at byte {byte}: write each line as a JSON object in UTF-8 whose "text" is a string"#)
        })?;
        detectors.find(
            request.text.as_bytes(),
            request.field.as_deref(),
            &mut spans,
        );
        write_spans(&spans, output)?;
        if !lines.has_buffered_line() {
            output.flush()?;
        }
    }
    Ok(())
}

use std::io::{BufWriter, Write};

use topicveil_control::Topic;
use topicveil_engine::{Leaf, Need, Outcome, Record, Verdict};

use crate::{FileError, Input, JsonLines, Line, Malformed, Notice, Subject, Summary, json_lines};

type Notify<'a> = &'a mut dyn FnMut(&Notice);
type Step = fn(&Topic, &Record, &mut Outcome) -> Result<(), Need>;

/// Applies produce rules, and writes every record that is not blocked.
pub async fn protect(
    input: &mut Input,
    output: impl Write,
    topic: &mut Topic,
    notify: Notify<'_>,
) -> Result<Summary, FileError> {
    let enforces = topic.enforces_produce();
    Pass::new(input, topic, notify)
        .rewrite(input, output, Topic::produce, enforces)
        .await
}

/// Decrypts, applies fetch rules, and writes every record that is not withheld.
pub async fn reveal(
    input: &mut Input,
    output: impl Write,
    topic: &mut Topic,
    notify: Notify<'_>,
) -> Result<Summary, FileError> {
    let enforces = topic.rules().enforces_fetch();
    Pass::new(input, topic, notify)
        .rewrite(input, output, Topic::fetch, enforces)
        .await
}

/// Shows `visit` every value in the input, with the number of its line.
pub async fn survey(
    input: &mut Input,
    topic: &mut Topic,
    visit: &mut dyn FnMut(u64, &Leaf),
    notify: Notify<'_>,
) -> Result<Summary, FileError> {
    let mut pass = Pass::new(input, topic, notify);
    let mut lines = JsonLines::new(input);
    while let Some(line) = lines.next_line()? {
        match pass.admit(&line)? {
            Ok(record) => {
                let mut visit = |leaf: &Leaf| visit(line.number, leaf);
                let surveying = pass.run(&line, |topic| topic.survey(&record, &mut visit));
                if let Some(reason) = surveying.await? {
                    pass.summary.malformed += 1;
                    let cause = Malformed::Unreadable(reason);
                    pass.tell(
                        &line,
                        Subject::Malformed {
                            cause: &cause,
                            left_out: false,
                        },
                    );
                }
            }
            Err(cause) => pass.tell(
                &line,
                Subject::Malformed {
                    cause: &cause,
                    left_out: false,
                },
            ),
        }
    }
    Ok(pass.summary)
}

struct Pass<'a> {
    file: String,
    topic: &'a mut Topic,
    notify: Notify<'a>,
    summary: Summary,
}

impl<'a> Pass<'a> {
    fn new(input: &Input, topic: &'a mut Topic, notify: Notify<'a>) -> Self {
        Self {
            file: input.name().into(),
            topic,
            notify,
            summary: Summary::default(),
        }
    }

    async fn rewrite(
        mut self,
        input: &mut Input,
        output: impl Write,
        step: Step,
        enforces: bool,
    ) -> Result<Summary, FileError> {
        let mut lines = JsonLines::new(input);
        let mut output = BufWriter::with_capacity(64 << 10, output);
        let mut outcome = Outcome::default();
        while let Some(line) = lines.next_line()? {
            let kept = match self.admit(&line)? {
                Ok(record) => {
                    self.run(&line, |topic| step(topic, &record, &mut outcome))
                        .await?;
                    self.conclude(&line, &outcome)?
                }
                Err(cause) => {
                    // Kafka's path decides by `onUnreadable`, so ask what it would do with broken JSON.
                    let broken = Record {
                        value: Some(b"{"),
                        ..Record::default()
                    };
                    self.run(&line, |topic| step(topic, &broken, &mut outcome))
                        .await?;
                    let is_only_reported =
                        outcome.verdict() == Verdict::Unchanged && !outcome.findings().is_empty();
                    let left_out = enforces && !is_only_reported;
                    self.tell(
                        &line,
                        Subject::Malformed {
                            cause: &cause,
                            left_out,
                        },
                    );
                    (!left_out).then_some(line.text)
                }
            };
            match kept {
                Some(text) => {
                    let written = output
                        .write_all(text)
                        .and_then(|()| output.write_all(b"\n"));
                    written.map_err(FileError::Write)?;
                }
                None => self.summary.left_out += 1,
            }
            if !lines.has_buffered_line() {
                output.flush().map_err(FileError::Write)?;
            }
        }
        output.flush().map_err(FileError::Write)?;
        Ok(self.summary)
    }

    /// The line's record, or why it has none. The outer error ends the pass.
    fn admit<'l>(&mut self, line: &'l Line) -> Result<Result<Record<'l>, Malformed>, FileError> {
        self.summary.records += 1;
        match line.value() {
            Ok(value) => Ok(Ok(Record {
                value,
                ..Record::default()
            })),
            Err(cause) if line.condemns_file(&cause) => Err(FileError::OtherFormat {
                file: self.file.clone(),
                line: line.number,
                cause,
            }),
            Err(cause) => {
                self.summary.malformed += 1;
                Ok(Err(cause))
            }
        }
    }

    /// Repeats `attempt` until the engine has the keys it needs.
    async fn run<T>(
        &mut self,
        line: &Line<'_>,
        mut attempt: impl FnMut(&Topic) -> Result<T, Need>,
    ) -> Result<T, FileError> {
        loop {
            let need = match attempt(self.topic) {
                Ok(done) => return Ok(done),
                Err(need) => need,
            };
            self.topic
                .resolve(need)
                .await
                .map_err(|cause| FileError::Control {
                    file: self.file.clone(),
                    line: line.number,
                    cause,
                })?;
        }
    }

    /// Reports the findings, and gives the text to write, if any.
    fn conclude<'l>(
        &mut self,
        line: &Line<'l>,
        outcome: &'l Outcome,
    ) -> Result<Option<&'l [u8]>, FileError> {
        self.summary.with_findings += u64::from(!outcome.findings().is_empty());
        for finding in outcome.findings() {
            self.tell(line, Subject::Finding(finding));
        }
        match (outcome.verdict(), outcome.value()) {
            (Verdict::Blocked, _) => Ok(None),
            (Verdict::Unchanged, _) => Ok(Some(line.text)),
            // A line has no room for headers, so an envelope in one would be lost.
            (_, Some(value)) if outcome.headers().is_none() && json_lines::fits_a_line(value) => {
                self.summary.changed += 1;
                Ok(Some(value))
            }
            _ => Err(FileError::Unwritable {
                file: self.file.clone(),
                line: line.number,
            }),
        }
    }

    fn tell(&mut self, line: &Line, subject: Subject) {
        (self.notify)(&Notice {
            file: &self.file,
            line: line.number,
            subject,
        });
    }
}

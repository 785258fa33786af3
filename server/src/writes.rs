//! A write: rows go through the produce rules into a new file, all of them or none.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::RecordBatchIterator;
use arrow_schema::ArrowError;
use hyper::header::{CONTENT_TYPE, EXPECT};
use jiff::Timestamp;
use topicveil_api::{Counts, Transfer, Usage};
use topicveil_files::batches::{self, ParquetWriter};
use topicveil_files::{
    Destination, Dialect, FileSetError, Format, Input, NewFile, OpenFile, Summary, Task, Watcher,
};
use topicveil_rules::Direction;

use crate::access::{Access, Caller};
use crate::failure::blocking;
use crate::folder::{Silent, is_absent, not_found};
use crate::messages::{ARROW, JSON_LINES, Written};
use crate::routes::{Request, query};
use crate::seal::{hex, random};
use crate::service::{Permit, Service};
use crate::sources::Kind;
use crate::upload::{self, ArrowUpload, Upload};
use crate::{Code, Failure, lock};

const MAX_ORIGINS: usize = 200;
/// Of a file over the largest body. Envelopes are longer than values, and a body may be compressed.
const MAX_GROWTH: u64 = 8;
/// Of the body of a write that is refused at once, so that its client gets to read why.
const MAX_DISCARDED_BYTES: u64 = 256 << 20;
/// A body's type, and the format and extension of its file.
const TYPES: [(&str, Format, &str); 4] = [
    (ARROW, Format::Parquet, "parquet"),
    (JSON_LINES, Format::JsonLines, "jsonl"),
    ("application/x-ndjson", Format::JsonLines, "jsonl"),
    ("text/csv", Format::Csv, "csv"),
];

/// A write that is allowed.
struct Admitted {
    access: Access,
    id: String,
    from: Vec<String>,
    /// Below the source.
    name: String,
    format: Format,
    dialect: Dialect,
    file: NewFile,
    permit: Permit,
}

struct Limited<'a> {
    file: &'a mut NewFile,
    /// None once a write has gone past it.
    room: Option<u64>,
}

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.and_then(|it| it.checked_sub(bytes.len() as u64));
        self.room.ok_or(io::ErrorKind::FileTooLarge)?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Keeps the first warning, such as that a CSV file's title was not inspected.
#[derive(Default)]
struct FirstWarning(OnceLock<String>);

impl Watcher for FirstWarning {
    fn tell(&self, line: &str) {
        if let Some(warning) = line.strip_prefix("warning: ") {
            self.0.get_or_init(|| warning.into());
        }
    }

    fn advance(&self, _: u64) {}
}

fn format_of(request: &Request) -> Result<(Format, &'static str), Failure> {
    let header = request.headers().get(CONTENT_TYPE);
    let given = header.and_then(|it| it.to_str().ok()?.split(';').next());
    let is_given = |it: &str| given.is_some_and(|given| given.trim().eq_ignore_ascii_case(it));
    let found = TYPES.iter().find(|it| is_given(it.0));
    found.map(|it| (it.1, it.2)).ok_or_else(|| {
        Code::Invalid.because(format!(
            "give the Content-Type {ARROW}, {JSON_LINES} or text/csv"
        ))
    })
}

fn protect_arrow(body: Upload, task: &Task, out: impl Write) -> Result<Summary, Failure> {
    let (mut upload, schema) = ArrowUpload::open(body)?;
    // It must cross an interface that has room only for Arrow's errors.
    let refusal = Arc::new(Mutex::new(None));
    let noted = refusal.clone();
    let rows = std::iter::from_fn(move || upload.next_batch().transpose()).map(move |rows| {
        rows.map_err(|failure| {
            lock(&noted).get_or_insert(failure);
            ArrowError::IpcError("the body was refused".into())
        })
    });
    let protect = || {
        let rows = RecordBatchIterator::new(rows, schema);
        let mut protected = batches::run("the body", rows, task, Arc::new(Silent))?;
        let mut writer = ParquetWriter::new(protected.schema(), out)?;
        protected.try_for_each(|rows| writer.write(rows?))?;
        writer.finish()?;
        Ok(protected.summary())
    };
    let outcome = protect();
    lock(&refusal).take().map_or(outcome, Err)
}

fn protect(
    body: Upload,
    format: Format,
    dialect: Dialect,
    task: &Task,
    out: &mut dyn Write,
) -> Result<Summary, Failure> {
    let warning = FirstWarning::default();
    let summary = match format {
        Format::Parquet => protect_arrow(body, task, out)?,
        _ => OpenFile {
            input: Input::from_reader("the body", body)?,
            watcher: &warning,
            format,
            dialect,
        }
        .run(task, Destination::Same(out))?,
    };
    if let Some(warning) = warning.0.get() {
        return Err(Code::Unreadable.because(format!("nothing is stored: {warning}")));
    }
    match (summary.malformed, summary.left_out) {
        (0, 0) => Ok(summary),
        (0, blocked) => Err(Code::Blocked.because(format!(
            "nothing is stored, since the rules block {blocked} rows: `topicveil protect` shows which"
        ))),
        (malformed, _) => Err(Code::Unreadable.because(format!(
            "nothing is stored, since {malformed} rows cannot be read: `topicveil protect` shows which"
        ))),
    }
}

impl Service {
    async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        request: &mut Request,
    ) -> Result<Admitted, Failure> {
        let query = query(request, &["source", "purpose", "from"])?;
        let given = |name| query.get(name).map(String::as_str);
        let target = self
            .sources
            .get()?
            .find(given("source").unwrap_or_default())?;
        let access = self.access(caller, target, given("purpose")).await?;
        let (target, writer) = (&access.target, caller.workload.to_string());
        let folder = match &target.source.kind {
            Kind::Files(folder) if access.may_write() => folder,
            _ => {
                let cause = format!("{writer} is not among the `writers` of {}", target.name);
                return Err(access.refuse(cause).await);
            }
        };
        if !access.policy.enforces_produce() {
            let topic = target.topic();
            let cause = format!(
                "no produce rule covers {topic} and enforces, so nothing would be protected"
            );
            return Err(access.refuse(cause).await);
        }
        // A partition's value would be a column that no rule has seen. Tables keep their logs under `_`.
        if target.below.contains('=') || target.below.split('/').any(|it| it.starts_with('_')) {
            return Err(
                Code::Invalid.because("write to a folder whose name has no `=` and no leading `_`")
            );
        }
        let (format, extension) = format_of(request)?;
        if folder.options.format.is_some_and(|it| it != format) {
            return Err(Code::Invalid.because("the source's `format` is another: send that"));
        }
        let from = given("from").into_iter().flat_map(|it| it.split(','));
        let (from, sealer) = (Vec::from_iter(from.map(String::from)), self.sealer()?);
        if from.len() > MAX_ORIGINS || !from.iter().all(|id| sealer.is_read_of(id, &writer)) {
            return Err(Code::Invalid.because(format!(
                "from: give the IDs of up to {MAX_ORIGINS} reads that {writer} has opened"
            )));
        }
        let permit = self.permit(&caller.workload)?;
        let id = hex(&random::<16>()?);
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let name = format!("part-{time}-{id}.{extension}");
        let (root, name) = (folder.root.clone(), Path::new(&target.below).join(name));
        Ok(Admitted {
            name: name.display().to_string(),
            dialect: folder.options.dialect,
            file: blocking(move || match NewFile::create_below(&root, &name) {
                Err(FileSetError::Io { cause, .. }) if is_absent(&cause) => Err(not_found()),
                created => Ok(created?),
            })
            .await?,
            access,
            id,
            from,
            format,
            permit,
        })
    }

    pub async fn write(
        self: Arc<Self>,
        caller: &Caller,
        mut request: Request,
    ) -> Result<Written, Failure> {
        let (chunks, body) = upload::channel();
        let (limit, patience) = (self.options.max_write_size, self.options.client_timeout);
        let admitted = match self.admit(caller, &mut request).await {
            Ok(admitted) => admitted,
            Err(refusal) if request.headers().contains_key(EXPECT) => return Err(refusal),
            Err(refusal) => {
                drop(body);
                let _ =
                    upload::feed(request.body_mut(), chunks, MAX_DISCARDED_BYTES, patience).await;
                return Err(refusal);
            }
        };
        let Admitted {
            access,
            id,
            from,
            name,
            format,
            dialect,
            mut file,
            permit,
        } = admitted;
        // Rows count as written only once all have passed.
        let task = Task::Protect(access.policy.clone().unaudited());
        let protecting = blocking(move || {
            let mut out = Limited {
                file: &mut file,
                room: Some(limit.saturating_mul(MAX_GROWTH)),
            };
            let summary = protect(body, format, dialect, &task, &mut out).map_err(|failure| match out.room {
    Some(_) => failure,
    None => Code::TooLarge.because(format!("the file would be over {MAX_GROWTH} times --max-write-size: send several writes")),
})?;
            Ok((summary, file, permit))
        });
        let feeding = upload::feed(request.body_mut(), chunks, limit, patience);
        let (summary, file, permit) = tokio::select! {
            biased;
            failure = self.interruption(&access, true) => return Err(failure),
            (fed, protected) = futures::future::join(feeding, protecting) => fed.and(protected)?,
        };
        let unmatched = access.policy.rules().unseen(Direction::Produce);
        let unmatched_rules = Vec::from_iter(unmatched.map(String::from));
        if summary.records > 0 && summary.changed == 0 && !unmatched_rules.is_empty() {
            return Err(Code::Blocked.because(format!(
        "nothing is stored, since nothing was protected: check the columns' spelling against the rules {}",
        unmatched_rules.join(", ")
    )));
        }
        let transfer = Transfer {
            source: access.target.name.clone(),
            from,
            ..Transfer::default()
        };
        let written = Usage {
            id: Some(id.clone()),
            write: Some(transfer.into()),
            counts: Counts {
                written: summary.records,
                ..Counts::default()
            },
            ..Usage::default()
        };
        // First, so that no file is ever without its event.
        let (audited, stored) = (access.audit(written).await, name.clone());
        blocking(move || {
            let _permit = permit;
            audited?;
            // Not a failure that clients retry: the store may have taken it all the same.
            file.commit().map_err(|error| {
                Code::Internal.because(format!(
                    "it may have been stored as {stored}, so look before sending it again: {}",
                    Failure::from(error)
                ))
            })
        })
        .await?;
        access
            .policy
            .count_unread(Direction::Produce, &summary.unread);
        Ok(Written {
            id,
            file: name,
            rows: summary.records,
            changed: summary.changed,
            unread: summary.unread.total(),
            unmatched_rules,
        })
    }
}

//! Writes a set of files, as a task leaves them, to one stream or below a folder.

use std::io::{self, Write};
use std::path::Path;

use crate::error::{Problem, at};
use crate::mirror::Mirror;
use crate::new_file::Replacement;
use crate::notice::Notice;
use crate::stores::{self, Condition};
use crate::{
    Converter, DataFile, Destination, FileError, FileSet, FileSetError, Format, OutputFormat,
    Summary, Task, partitions, sniff,
};

impl FileSet {
    /// Writes each file below `folder`, under its own name and in its own format and compression.
    pub fn write_below(&self, task: &Task, folder: &Path) -> Result<Summary, FileSetError> {
        self.refuse_tables_for(task)?;
        let mut mirror = Mirror::new(self, task, folder)?;
        self.sum(|file| self.write_copy(task, file, &mut mirror))
    }

    fn write_copy(
        &self,
        task: &Task,
        file: &DataFile,
        mirror: &mut Mirror,
    ) -> Result<Summary, FileSetError> {
        let placement = mirror.place(file).map_err(|it| it.in_file(&file.name))?;
        let open = self.open(file)?;
        let path = match &placement.path {
            Ok(path) => path,
            Err(reason) => {
                let summary = open.run(task, Destination::Same(&mut io::sink()))?;
                let refusal = format!("its folder's name cannot be written: {reason}");
                return match summary.passed {
                    0 => Ok(summary),
                    _ => Err(Problem::new(refusal).in_file(&file.name).into()),
                };
            }
        };
        let name = format!("the copy of {} in {}", file.name, mirror.name);
        refuse_key_file(path).map_err(at(&name))?;
        // What was decrypted is new, and for its reader alone.
        let is_protected = matches!(task, Task::Protect(_));
        let modified = is_protected.then(|| file.data_modified()).transpose();
        let modified = modified.map_err(at(&file.name))?;
        let mut copy = Replacement::of(path, Condition::Any, modified).map_err(at(&name))?;
        let written = open.copy(task, &placement.kept_columns, copy.out());
        let mut summary = written.map_err(|it| it.in_output(&name))?;
        // A folder's name would give away what its records are withheld for.
        let is_emptied = summary.records > 0 && summary.passed == 0;
        if !is_emptied || partitions::columns_of(&file.relative).is_empty() {
            let model = file.path.metadata().ok().filter(|_| is_protected);
            copy.commit(model.as_ref(), false).map_err(at(&name))?;
        }
        // Plain text, and a file with no records, have no column that would have told of these.
        if summary.with_findings == 0 && !placement.findings.is_empty() {
            summary.with_findings = 1;
            for finding in placement.findings {
                self.tell(&format!("{}: {}", file.name, Notice::Finding(finding)));
            }
        }
        self.warn_if_untouched(task, file, &summary);
        Ok(summary)
    }

    /// Writes one file in its own format, or several whose records are lines. Nothing is compressed.
    pub fn write_joined(&self, task: &Task, out: &mut dyn Write) -> Result<Summary, FileSetError> {
        self.refuse_tables_for(task)?;
        if self
            .files
            .iter()
            .any(|it| !partitions::columns_of(&it.relative).is_empty())
        {
            self.warn("the columns that are in the names of folders are not in this output: --to keeps them");
        }
        self.sum(|file| {
            let open = self.open(file)?;
            if self.files.len() > 1 && !matches!(open.format, Format::JsonLines | Format::Text) {
                return Err(FileSetError::CannotJoin);
            }
            let summary = open.run(task, Destination::Same(out))?;
            self.warn_if_untouched(task, file, &summary);
            Ok(summary)
        })
    }

    /// A rule's typo is warned of once for all files, so one that it misses would go unnoticed.
    fn warn_if_untouched(&self, task: &Task, file: &DataFile, summary: &Summary) {
        if matches!(task, Task::Protect(_))
            && self.files.len() > 1
            && summary.records > 0
            && summary.is_clean()
        {
            self.warn(format!("{}: no rule matched anything in it", file.name));
        }
    }

    /// Writes the records of all files as one stream, with only `columns` if any are given. With no
    /// `format`, text stays as it is where it can, and the rest becomes JSON Lines.
    pub fn write_converted(
        &self,
        task: &Task,
        format: Option<OutputFormat>,
        columns: &[String],
        out: &mut dyn Write,
    ) -> Result<Summary, FileSetError> {
        let mut converter = None;
        let total = self.sum(|file| {
            let open = self.open(file)?;
            let is_alone = self.files.len() == 1 && columns.is_empty();
            let format = format.or(match open.format {
                Format::Csv | Format::Json if is_alone && file.partitions.is_empty() => None,
                Format::Text if columns.is_empty() && converter.is_none() => None,
                Format::Csv => Some(OutputFormat::Csv),
                _ => Some(OutputFormat::JsonLines),
            });
            let destination = match format {
                Some(format) => Destination::Converted(
                    converter.get_or_insert_with(|| Converter::new(format, columns.into())),
                    out,
                ),
                None => Destination::Same(out),
            };
            Ok(open.run(task, destination)?)
        });
        // A stream that lacks a file is left without its end.
        let total = total?;
        let unmet = converter.map(|it| it.close(out)).transpose()?;
        for column in unmet.into_iter().flatten() {
            self.warn(format!("no record has the column {column}"));
        }
        Ok(total)
    }

    fn sum(
        &self,
        mut work: impl FnMut(&DataFile) -> Result<Summary, FileSetError>,
    ) -> Result<Summary, FileSetError> {
        let mut total = Summary::default();
        let ending = self.each(|file| work(file).map(|it| total += it));
        if let Err(FileSetError::Failed { .. }) = ending {
            self.conclude(&total);
        }
        ending.map(|()| total)
    }

    fn refuse_tables_for(&self, task: &Task) -> Result<(), FileSetError> {
        match task {
            Task::Reveal(..) => self.refuse_tables(),
            _ => self.refuse(|it| it.kind.keeps_history()),
        }
    }
}

/// Keys that are overwritten are lost, and with them all that they encrypted.
fn refuse_key_file(path: &Path) -> io::Result<()> {
    let is_worth_a_look = !stores::is_url(path) || sniff::may_be_key_file(path);
    let present = is_worth_a_look
        .then(|| DataFile::look_up(path).ok())
        .flatten()
        .flatten();
    let present = present.filter(|it| it.object.is_some() || it.path.is_file());
    match present.map(|it| it.open()) {
        Some(Err(FileError::Keys { .. })) => Err(io::Error::other(
            "it would replace a key file: move that, or give --to another folder",
        )),
        _ => Ok(()),
    }
}

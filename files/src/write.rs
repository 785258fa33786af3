//! Writes a set of files, as a task leaves them, to one stream or below a folder.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use crate::error::at;
use crate::{
    Converter, DataFile, Destination, Draft, FileSet, FileSetError, Format, OpenFile, OutputFormat,
    Summary, Task,
};

impl FileSet {
    /// Writes each file below `folder`, under its own name and in its own format.
    pub fn write_below(&self, task: &Task, folder: &Path) -> Result<Summary, FileSetError> {
        let mut names = HashSet::new();
        for file in &self.files {
            if file.path == Path::new("-") {
                return Err(FileSetError::Unnamed);
            }
            if !names.insert(&file.relative) {
                return Err(FileSetError::SameName(file.relative.clone()));
            }
        }
        let mut total = Summary::default();
        for file in &self.files {
            total += self.write_as(task, file, &folder.join(&file.relative))?;
        }
        Ok(total)
    }

    fn write_as(&self, task: &Task, file: &DataFile, path: &Path) -> Result<Summary, FileSetError> {
        let open = self.open(file)?;
        if path.canonicalize().ok() == Some(file.path.canonicalize().map_err(at(&file.path))?) {
            return Err(FileSetError::OwnSource(path.into()));
        }
        let mut draft = fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| Draft::of(path))
            .map_err(at(path))?;
        let summary = self.write_one(task, open, &mut draft.file)?;
        // What was decrypted is for its reader alone.
        let model = file.path.metadata().ok();
        let model = model.filter(|_| matches!(task, Task::Protect(_)));
        draft.place(model.as_ref(), false).map_err(at(path))?;
        Ok(summary)
    }

    /// Writes one file in its own format, or several whose records are lines.
    pub fn write_joined(&self, task: &Task, out: &mut dyn Write) -> Result<Summary, FileSetError> {
        let mut total = Summary::default();
        for file in &self.files {
            let open = self.open(file)?;
            if self.files.len() > 1 && !matches!(open.format, Format::JsonLines | Format::Text) {
                return Err(FileSetError::CannotJoin);
            }
            total += self.write_one(task, open, out)?;
        }
        Ok(total)
    }

    /// A rule's typo is warned of once for all files, so one that it misses would go unnoticed.
    fn write_one(
        &self,
        task: &Task,
        open: OpenFile,
        out: &mut dyn Write,
    ) -> Result<Summary, FileSetError> {
        let name = open.input.name().to_owned();
        let summary = open.run(task, Destination::Same(out))?;
        if matches!(task, Task::Protect(_))
            && self.files.len() > 1
            && summary.records > 0
            && summary.is_clean()
        {
            self.warn(format!("{name}: no rule matched anything in it"));
        }
        Ok(summary)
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
        let (mut total, mut converter) = (Summary::default(), None);
        let is_alone = self.files.len() == 1 && columns.is_empty();
        for file in &self.files {
            let open = self.open(file)?;
            let format = format.or(match open.format {
                Format::Csv | Format::Json | Format::Text if is_alone => None,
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
            total += open.run(task, destination)?;
        }
        let unmet = converter.map(|it| it.close(out)).transpose()?;
        for column in unmet.into_iter().flatten() {
            self.warn(format!("no record has the column {column}"));
        }
        Ok(total)
    }
}

use std::io;

use topicveil_control::ControlError;

use crate::Malformed;
use crate::json_lines::MAX_LINE_BYTES;

/// Why a pass stopped before the end of its input.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {file}: {cause}")]
    Read { file: String, cause: io::Error },

    #[error("cannot write the output: {0}")]
    Write(io::Error),

    #[error(
        "{file}:{line}: the line is longer than {} MiB: put each record on a line of its own",
        MAX_LINE_BYTES >> 20
    )]
    LineTooLong { file: String, line: u64 },

    #[error("{file}:{line}: this is not JSON Lines: {cause}")]
    OtherFormat {
        file: String,
        line: u64,
        cause: Malformed,
    },

    #[error(
        "{file}:{line}: the rules turn this record into something other than JSON: \
         in a file, protect fields and not `in: payload`"
    )]
    Unwritable { file: String, line: u64 },

    #[error("{file}:{line}: {cause}")]
    Control {
        file: String,
        line: u64,
        cause: ControlError,
    },
}

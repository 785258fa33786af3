//! Our errors as the exceptions of `topicveil.errors`.

use pyo3::{PyErr, import_exception};
use topicveil_api::ControlError;
use topicveil_files::FileError;

import_exception!(topicveil.errors, AccessError);
import_exception!(topicveil.errors, ConfigError);
import_exception!(topicveil.errors, DataError);
import_exception!(topicveil.errors, UnavailableError);

pub fn config(problem: impl ToString) -> PyErr {
    ConfigError::new_err(problem.to_string())
}

pub fn data(problem: impl ToString) -> PyErr {
    DataError::new_err(problem.to_string())
}

pub fn unavailable(problem: impl ToString) -> PyErr {
    UnavailableError::new_err(problem.to_string())
}

pub fn denied() -> PyErr {
    AccessError::new_err(
        "an AccessPolicy denies these rows to this reader: check `workload` and `purpose` against its grants",
    )
}

pub fn crashed() -> PyErr {
    data("the rows are damaged in a way that the engine did not foresee")
}

pub fn of_control(error: ControlError) -> PyErr {
    match error {
        ControlError::Unavailable(problem) => unavailable(problem),
        ControlError::Refused(problem) => AccessError::new_err(problem),
        ControlError::Invalid(problem) => config(problem),
    }
}

pub fn of_rows(error: FileError) -> PyErr {
    match error {
        FileError::Lookup { cause, .. } => of_control(cause),
        other => data(other),
    }
}

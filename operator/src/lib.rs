//! Controllers, admission and the control API.

//! The engine over files at rest.

//! Controllers, admission and the control API.

pub mod monitors;
mod settings;

pub use settings::Settings;

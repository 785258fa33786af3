//! Rules and bytes in, protected bytes and findings out.

pub mod detect;

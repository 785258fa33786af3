//! The engine inside a Python process.

//! A task over Arrow record batches that come from no file.

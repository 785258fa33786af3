//! Unary gRPC calls over a Unix socket.

use http_body_util::{BodyExt, Limited};
use prost::Message;
use reqwest::header::{CONTENT_TYPE, HeaderMap, TE};
use topicveil_api::{ControlError, http};
use topicveil_telemetry as telemetry;

const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_CAUSE_BYTES: usize = 500;

pub(super) struct Channel {
    client: reqwest::Client,
    /// What errors call the server.
    pub peer: String,
}

impl Channel {
    pub fn new(socket: &str, peer: String) -> Result<Self, ControlError> {
        let client = reqwest::ClientBuilder::new()
            .unix_socket(socket)
            .http2_prior_knowledge()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // There is no TLS, so the system's authorities need not be read.
            .tls_certs_only([])
            .build()
            .map_err(|error| http::unreachable(&peer, error))?;
        Ok(Self { client, peer })
    }

    /// `method` is as `package.Service/Method`.
    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<A, ControlError> {
        let peer = &self.peer;
        let mut headers = HeaderMap::new();
        telemetry::inject_context(&mut headers);
        let request = (self.client.post(format!("http://localhost/{method}")))
            .headers(headers)
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(frame(request));
        let response = request.send().await;
        let response = response.map_err(|error| http::unreachable(peer, error))?;
        let headers = response.headers().clone();
        let failed = |problem| ControlError::Unavailable(format!("{peer} {problem}"));
        let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES);
        let body = (body.collect().await)
            .map_err(|error| failed(format!("did not finish its answer to {method}: {error}")))?;
        // A failure may come with no body, and so with its trailers as headers.
        let trailers = body.trailers().unwrap_or(&headers);
        let trailer = |name| trailers.get(name).map(|it| it.as_bytes());
        match trailer("grpc-status") {
            Some(b"0") => {}
            Some(code) => {
                let (code, cause) = (
                    text(code),
                    text(trailer("grpc-message").unwrap_or_default()),
                );
                return Err(failed(format!(
                    "answered {method} with gRPC status {code}: {cause}"
                )));
            }
            None => return Err(failed("does not speak gRPC".into())),
        }
        unframe(&body.to_bytes())
            .ok_or_else(|| failed(format!("gave a malformed answer to {method}")))
    }
}

/// Not compressed, and after its length.
fn frame(message: &impl Message) -> Vec<u8> {
    let length = u32::try_from(message.encoded_len()).unwrap_or(u32::MAX);
    [&[0][..], &length.to_be_bytes(), &message.encode_to_vec()].concat()
}

fn unframe<A: Message + Default>(body: &[u8]) -> Option<A> {
    let (length, message) = body.strip_prefix(&[0])?.split_first_chunk()?;
    let is_whole = usize::try_from(u32::from_be_bytes(*length)) == Ok(message.len());
    A::decode(message).ok().filter(|_| is_whole)
}

/// Undoes gRPC's percent-encoding, onto one line.
fn text(mut encoded: &[u8]) -> String {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = encoded.split_first()
        && bytes.len() < MAX_CAUSE_BYTES
    {
        let digits = rest.get(..2).filter(|_| first == b'%');
        let escaped = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
        bytes.push(escaped.unwrap_or(first));
        encoded = &rest[2 * usize::from(escaped.is_some())..];
    }
    String::from_utf8_lossy(&bytes).replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kms_plugins_answer_is_one_whole_plain_message() {
        let framed = frame(&"abc".to_owned());
        assert_eq!(unframe::<String>(&framed).unwrap(), "abc");
        let compressed = [&[1], &framed[1..]].concat();
        for bad in [&framed[..5], &framed[..3], &framed.repeat(2), &compressed] {
            assert_eq!(unframe::<String>(bad), None);
        }
        assert_eq!(text(b"100%25 %C3%A9%0Ax %zz %4"), "100% é x %zz %4");
    }
}

//! The few of Kafka's messages that the relay reads or writes. `None` means a malformed one.

pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const METADATA: i16 = 3;
pub const FIND_COORDINATOR: i16 = 10;
pub const SASL_HANDSHAKE: i16 = 17;
pub const API_VERSIONS: i16 = 18;
pub const SASL_AUTHENTICATE: i16 = 36;

const AUTHENTICATION_FAILED: i16 = 58;

/// The newest versions that are read here or, of Produce and Fetch, that name no broker's address.
const NEWEST: [(i16, i16); 6] = [
    (PRODUCE, 9),
    (FETCH, 15),
    (METADATA, 13),
    (FIND_COORDINATOR, 2),
    (SASL_HANDSHAKE, 1),
    (SASL_AUTHENTICATE, 1),
];

#[derive(Clone, Copy)]
pub struct Head {
    pub key: i16,
    version: i16,
    correlation: [u8; 4],
}

struct Reader<'a> {
    rest: &'a [u8],
    is_flexible: bool,
}

impl Head {
    pub fn parse(request: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(request, false);
        Some(Self {
            key: reader.i16()?,
            version: reader.i16()?,
            correlation: reader.fixed()?,
        })
    }
}

/// Lowers the versions in an ApiVersions response to [`NEWEST`].
pub fn narrow_versions(head: Head, response: &[u8]) -> Option<Vec<u8>> {
    let mut narrowed = response.to_vec();
    let mut reader = Reader::new(response.get(4..)?, head.version >= 3);
    if reader.i16()? != 0 {
        return Some(narrowed);
    }
    for _ in 0..reader.count()? {
        let (key, _oldest, newest) = (reader.i16()?, reader.i16()?, reader.i16()?);
        if let Some((_, ours)) = NEWEST.iter().find(|(listed, _)| *listed == key) {
            let end = response.len() - reader.rest.len();
            narrowed[end - 2..end].copy_from_slice(&newest.min(*ours).to_be_bytes());
        }
        reader.skip_tags()?;
    }
    Some(narrowed)
}

/// Points each broker in a Metadata or FindCoordinator response at `host`, and the port for it.
pub fn replace_addresses(
    head: Head,
    response: &[u8],
    host: &str,
    mut local_port: impl FnMut(&str, u16) -> Option<u16>,
) -> Option<Vec<u8>> {
    let is_metadata = head.key == METADATA;
    let mut reader = Reader::new(response.get(4..)?, is_metadata && head.version >= 9);
    reader.skip_tags()?;
    if head.version >= if is_metadata { 3 } else { 1 } {
        let _throttle = reader.fixed::<4>()?;
    }
    let count = if is_metadata {
        reader.count()?
    } else {
        let _error = reader.i16()?;
        if head.version >= 1 {
            let _message = reader.string()?;
        }
        1
    };
    let (mut replaced, mut copied) = (Vec::new(), 0);
    for _ in 0..count {
        let _id = reader.fixed::<4>()?;
        let start = response.len() - reader.rest.len();
        let (name, port) = (reader.string()?, i32::from_be_bytes(reader.fixed()?));
        // Anything else is how a response says that there is no such broker.
        if let (Ok(port @ 1..), false) = (u16::try_from(port), name.is_empty()) {
            replaced.extend(&response[copied..start]);
            match reader.is_flexible {
                true => replaced.extend([&[host.len() as u8 + 1], host.as_bytes()].concat()),
                false => replaced.extend(string(host)),
            }
            replaced.extend(i32::from(local_port(name, port)?).to_be_bytes());
            copied = response.len() - reader.rest.len();
        }
        if is_metadata && head.version >= 1 {
            let _rack = reader.string()?;
        }
        reader.skip_tags()?;
    }
    replaced.extend(&response[copied..]);
    Some(replaced)
}

pub fn handshake_request(mechanism: &str) -> Vec<u8> {
    [request_header(SASL_HANDSHAKE), string(mechanism)].concat()
}

/// An error holds the mechanisms that the broker offers instead.
pub fn handshake_outcome(response: &[u8]) -> Option<Result<(), Vec<&str>>> {
    let mut reader = Reader::new(response.get(4..)?, false);
    if reader.i16()? == 0 {
        return Some(Ok(()));
    }
    let offered = (0..reader.count()?.min(16)).map(|_| reader.string());
    offered.collect::<Option<_>>().map(Err)
}

pub fn handshake_acceptance(head: Head) -> Vec<u8> {
    [
        &head.correlation[..],
        &[0; 2],
        &1i32.to_be_bytes(),
        &string("PLAIN"),
    ]
    .concat()
}

pub fn authenticate_request(token: &[u8]) -> Vec<u8> {
    let length = (token.len() as i32).to_be_bytes();
    [&request_header(SASL_AUTHENTICATE)[..], &length, token].concat()
}

pub fn token_in_request(request: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader::new(request.get(8..)?, false);
    let _client = reader.string()?;
    reader.bytes()
}

/// A challenge and the login's lifetime in milliseconds, or the broker's reason for refusing.
pub fn authenticate_outcome(response: &[u8]) -> Option<Result<(&[u8], i64), &str>> {
    let mut reader = Reader::new(response.get(4..)?, false);
    Some(match (reader.i16()?, reader.string()?) {
        (0, _) => Ok((reader.bytes()?, i64::from_be_bytes(reader.fixed()?))),
        (_, message) => Err(message),
    })
}

/// It never asks the client to log in again.
pub fn authenticate_response(head: Head, refusal: Option<&str>) -> Vec<u8> {
    let error = refusal.map_or(0, |_| AUTHENTICATION_FAILED).to_be_bytes();
    let message: String = refusal.unwrap_or_default().chars().take(1000).collect();
    let no_token_or_lifetime = &[0; 12][..if head.version >= 1 { 12 } else { 4 }];
    [
        &head.correlation[..],
        &error,
        &string(&message),
        no_token_or_lifetime,
    ]
    .concat()
}

/// Of version 1.
fn request_header(key: i16) -> Vec<u8> {
    [
        &key.to_be_bytes()[..],
        &1i16.to_be_bytes(),
        &[0; 4],
        &string("topicveil"),
    ]
    .concat()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

impl<'a> Reader<'a> {
    fn new(rest: &'a [u8], is_flexible: bool) -> Self {
        Self { rest, is_flexible }
    }

    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn i16(&mut self) -> Option<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    fn varint(&mut self) -> Option<usize> {
        let length = self.rest.iter().take(5).position(|byte| *byte < 0x80)? + 1;
        let digits = self.rest.split_off(..length)?.iter().rev();
        Some(digits.fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)))
    }

    /// Null counts as empty, here and below.
    fn count(&mut self) -> Option<usize> {
        match self.is_flexible {
            true => Some(self.varint()?.saturating_sub(1)),
            false => Some(i32::from_be_bytes(self.fixed()?).max(0) as usize),
        }
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.count()?;
        self.rest.split_off(..length)
    }

    fn string(&mut self) -> Option<&'a str> {
        let length = match self.is_flexible {
            true => self.count()?,
            false => self.i16()?.max(0) as usize,
        };
        str::from_utf8(self.rest.split_off(..length)?).ok()
    }

    fn skip_tags(&mut self) -> Option<()> {
        for _ in 0..if self.is_flexible { self.varint()? } else { 0 } {
            let (_tag, size) = (self.varint()?, self.varint()?);
            self.rest.split_off(..size)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replace(key: i16, version: i16, response: &[u8]) -> Option<Vec<u8>> {
        let head = Head {
            key,
            version,
            correlation: [0; 4],
        };
        replace_addresses(head, response, "local", |_, port| Some(port + 1))
    }

    #[test]
    fn every_broker_is_replaced_and_a_response_that_is_cut_short_is_refused() {
        let old = |host: &str, port: u8| {
            [&[0; 4][..], &string(host), &[0, 0, 0, port], &[0xff; 2]].concat()
        };
        let new = |host: &str, port: u8| {
            let rack_and_tags = [2, b'r', 1, 9, 1, 7];
            let length = [host.len() as u8 + 1];
            [
                &[0; 4][..],
                &length,
                host.as_bytes(),
                &[0, 0, 0, port],
                &rack_and_tags,
            ]
            .concat()
        };
        type Broker<'a> = &'a dyn Fn(&str, u8) -> Vec<u8>;
        let layouts: [(i16, &[u8], Broker); 2] = [
            (8, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2], &old),
            (13, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 3], &new),
        ];
        for (version, start, broker) in layouts {
            let response = [start, &broker("one", 1), &broker("another", 5)].concat();
            let expected = [start, &broker("local", 2), &broker("local", 6)].concat();
            assert_eq!(replace(METADATA, version, &response), Some(expected));
            for length in 0..response.len() {
                assert_eq!(replace(METADATA, version, &response[..length]), None);
            }
        }
    }

    #[test]
    fn a_missing_coordinator_gets_no_port() {
        let response = [&[0; 8][..], &[0, 15], &[0xff; 6], &[0, 0], &[0xff; 4]].concat();
        assert_eq!(replace(FIND_COORDINATOR, 2, &response), Some(response));
    }
}

//! The client's side of SASL's GSSAPI (RFC 4752), in the tokens of RFC 4121. The broker must prove
//! itself too. As in Kafka, what follows the login is not wrapped.

use aws_lc_rs::constant_time::verify_slices_are_equal;

use super::der::{self, Value};
use super::key::{Key, Usage};
use super::ticket::{Moment, Proof, Ticket, random_number};
use crate::ControlError;

/// The object identifier 1.2.840.113554.1.2.2.
const KERBEROS: &[u8] = &[6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x12, 1, 2, 2];
const REQUEST_TOKEN: &[u8] = &[1, 0];
const REPLY_TOKEN: &[u8] = &[2, 0];
const WRAP_TOKEN: [u8; 2] = [5, 4];
const AP_REPLY: u8 = 15;
const AP_REPLY_SECRET: u8 = 27;

const MUTUAL_REQUIRED: u32 = 1 << 29;
/// Not a checksum, but the field in which GSS-API passes its flags.
const FLAGS_CHECKSUM: u32 = 0x8003;
/// Mutual authentication, sequence numbers and integrity.
const FLAGS: u32 = 2 | 8 | 32;
/// A wrap token's flag for a key that the broker chose.
const BROKERS_KEY: u8 = 4;
const NO_SECURITY_LAYER: u8 = 1;

pub struct Gssapi {
    key: Key,
    sequence: u32,
    expects: Expects,
}

enum Expects {
    /// The time that we sent, encrypted.
    Echo(Moment),
    /// The security layers that it offers.
    Offer { flags: u8 },
}

impl Gssapi {
    pub fn begin(ticket: &Ticket) -> Result<(Vec<u8>, Self), ControlError> {
        let (time, sequence) = (Moment::now(), random_number()?);
        let no_channel_binding = [&16u32.to_le_bytes()[..], &[0; 16]].concat();
        let request = ticket.present(&Proof {
            usage: Usage::BrokerAuthenticator,
            options: MUTUAL_REQUIRED,
            checksum: (
                FLAGS_CHECKSUM,
                [&no_channel_binding[..], &FLAGS.to_le_bytes()].concat(),
            ),
            time,
            sequence: Some(sequence),
        })?;
        let next = Self {
            key: ticket.session_key.clone(),
            sequence,
            expects: Expects::Echo(time),
        };
        Ok((
            der::application(0, &[KERBEROS, REQUEST_TOKEN, &request].concat()),
            next,
        ))
    }

    /// The next message, and what is left to do after it.
    pub fn answer(self, challenge: &[u8]) -> Result<(Vec<u8>, Option<Self>), ControlError> {
        let unproven = || {
            ControlError::Invalid(
                "the broker did not prove that it holds its principal's key: check its keytab"
                    .into(),
            )
        };
        match self.expects {
            Expects::Echo(time) => {
                let next = self.check_echo(time, challenge).ok_or_else(unproven)?;
                Ok((Vec::new(), Some(next)))
            }
            Expects::Offer { flags } => match self.unwrap_token(challenge).as_deref() {
                Some(&[layers, _, _, _]) if layers & NO_SECURITY_LAYER != 0 => {
                    Ok((self.wrap_token(flags, &[NO_SECURITY_LAYER, 0, 0, 0])?, None))
                }
                Some(_) => Err(ControlError::Invalid(
                    "the broker demands a SASL security layer: set its QOP to `auth`".into(),
                )),
                None => Err(unproven()),
            },
        }
    }

    fn check_echo(self, sent: Moment, token: &[u8]) -> Option<Self> {
        let token = Value::parse(token)?.application(0)?;
        let reply = token.strip_prefix(KERBEROS)?.strip_prefix(REPLY_TOKEN)?;
        let reply = Value::message(reply, AP_REPLY)?;
        let secret = self.key.decrypt(Usage::BrokerReply, reply.field(2)?)?;
        let secret = Value::message(&secret, AP_REPLY_SECRET)?;
        let echoed = Moment {
            second: secret.field(0)?.time()?,
            microseconds: secret.field(1)?.integer()?,
        };
        let (key, flags) = match secret.field(2) {
            Some(key) => (Key::parse(key)?, BROKERS_KEY),
            None => (self.key, 0),
        };
        (echoed == sent).then_some(Self {
            key,
            sequence: self.sequence,
            expects: Expects::Offer { flags },
        })
    }

    fn unwrap_token(&self, token: &[u8]) -> Option<Vec<u8>> {
        let (&header, body) = token.split_first_chunk::<16>()?;
        let number = |at: usize| usize::from(u16::from_be_bytes([header[at], header[at + 1]]));
        let (checksum_length, rotation) = (number(4), number(6));
        let mut body = body.to_vec();
        let rotation = rotation.checked_rem(body.len())?;
        body.rotate_left(rotation);
        let (data, checksum) = body.split_at(body.len().checked_sub(checksum_length)?);
        let expected = self.checksum(Usage::BrokerWrap, header, data).ok()?;
        verify_slices_are_equal(&expected, checksum).ok()?;
        header.starts_with(&WRAP_TOKEN).then(|| data.into())
    }

    fn wrap_token(&self, flags: u8, data: &[u8]) -> Result<Vec<u8>, ControlError> {
        let mut header = [0; 16];
        header[..4].copy_from_slice(&[WRAP_TOKEN[0], WRAP_TOKEN[1], flags, 0xff]);
        header[12..].copy_from_slice(&self.sequence.to_be_bytes());
        let checksum = self.checksum(Usage::ClientWrap, header, data)?;
        header[5] = checksum.len() as u8;
        Ok([&header, data, &checksum].concat())
    }

    /// It covers the header, but for the checksum's length and the rotation.
    fn checksum(
        &self,
        usage: Usage,
        mut header: [u8; 16],
        data: &[u8],
    ) -> Result<Vec<u8>, ControlError> {
        header[4..8].fill(0);
        Ok(self.key.checksum(usage, &[data, &header].concat())?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(byte: u8) -> Key {
        Key::new(18, &[byte; 32]).unwrap()
    }

    fn client(expects: Expects) -> Gssapi {
        Gssapi {
            key: key(1),
            sequence: 7,
            expects,
        }
    }

    fn echo(key: &Key, time: Moment) -> Vec<u8> {
        let secret = der::record([
            (0, der::time(time.second)),
            (1, der::integer(time.microseconds)),
        ]);
        let secret = der::application(AP_REPLY_SECRET, &secret);
        let reply = der::record([(2, key.encrypt(Usage::BrokerReply, &secret).unwrap())]);
        let reply = der::application(AP_REPLY, &reply);
        der::application(0, &[KERBEROS, REPLY_TOKEN, &reply].concat())
    }

    #[test]
    fn a_broker_without_the_key_or_with_an_old_reply_is_refused() {
        let (earlier, sent) = (Moment::now(), Moment::now());
        let accepts = |token: &[u8]| client(Expects::Echo(sent)).answer(token).is_ok();
        assert!(accepts(&echo(&key(1), sent)));
        assert!(!accepts(&echo(&key(2), sent)));
        assert!(!accepts(&echo(&key(1), earlier)));
        assert!(!accepts(&[]));
    }

    #[test]
    fn an_offer_may_be_rotated_and_may_not_be_changed_or_reflected() {
        let client = || client(Expects::Offer { flags: 0 });
        let (offer, header) = (
            [1, 0, 0, 0],
            [5, 4, 1, 0xff, 0, 12, 0, 12, 0, 0, 0, 0, 0, 0, 0, 9],
        );
        let checksum = client()
            .checksum(Usage::BrokerWrap, header, &offer)
            .unwrap();
        let token = [&header[..], &checksum, &offer].concat();
        let (answer, next) = client().answer(&token).unwrap();
        assert!(next.is_none() && client().answer(&answer).is_err());
        for index in 0..token.len() {
            let mut changed = token.clone();
            changed[index] ^= 0x81;
            // Whole turns of the rotation change nothing.
            assert!(client().answer(&changed).is_err() || index == 6, "{index}");
            assert!(client().answer(&token[..index]).is_err());
        }
    }
}

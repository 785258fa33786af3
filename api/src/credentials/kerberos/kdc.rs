//! The two exchanges with a KDC, over TCP: a first ticket for a key, and further ones for that.

use std::collections::BTreeSet;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::der::{self, Value};
use super::key::{KINDS, Usage};
use super::realms::Address;
use super::ticket::{Moment, Proof, Ticket, VERSION, random_number};
use super::{Kerberos, Principal};
use crate::credentials::kept::Issued;
use crate::{ControlError, frames, lock};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Active Directory's largest tickets are 64 KiB.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// What is asked for. The KDC usually gives less.
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

const AS_REQUEST: u8 = 10;
const AS_REPLY: u8 = 11;
const TGS_REQUEST: u8 = 12;
const TGS_REPLY: u8 = 13;
const AS_REPLY_SECRET: u8 = 25;
const TGS_REPLY_SECRET: u8 = 26;
const ERROR: u8 = 30;

const PA_TICKET: u32 = 1;
const PA_TIMESTAMP: u32 = 2;
const PA_KEY_KINDS: u32 = 19;
const PA_COOKIE: u32 = 133;

const PREAUTH_FAILED: u32 = 24;
const PREAUTH_REQUIRED: u32 = 25;
const SERVICE_UNAVAILABLE: u32 = 29;

const USER_NAME: u32 = 1;
const SERVICE_NAME: u32 = 2;
const HOST_NAME: u32 = 3;
/// Lets a KDC refer us to another realm.
const CANONICALIZE: u32 = 1 << 16;

/// KDCs that have not answered their last request. They are tried last, by every login.
static SILENT: Mutex<BTreeSet<Address>> = Mutex::new(BTreeSet::new());

/// A ticket for getting others in the client's own realm.
pub async fn log_in(login: &Kerberos) -> Issued<Ticket> {
    let Principal { names, realm } = &login.principal;
    let server = Principal {
        names: vec!["krbtgt".into(), realm.clone()],
        realm: realm.clone(),
    };
    let nonce = random_number()?;
    let kinds = KINDS.into_iter();
    let kinds = kinds.filter(|kind| login.keys.iter().any(|key| key.kind == *kind));
    let body = request_body(name(USER_NAME, names), &server, nonce, 0, kinds);
    let mut reply = send(login, realm, &request(AS_REQUEST, Vec::new(), &body)).await?;
    if error_code(&reply) == Some(PREAUTH_REQUIRED) {
        let proof = prove_key(login, &reply)?;
        reply = send(login, realm, &request(AS_REQUEST, proof, &body)).await?;
    }
    let reply = Value::message(&reply, AS_REPLY).ok_or_else(|| refusal(login, &server, &reply))?;
    let mut keys = login.keys.iter();
    let secret = keys.find_map(|key| key.decrypt(Usage::LoginReply, reply.field(6)?));
    let secret = secret.ok_or_else(|| explain(login, &server, PREAUTH_FAILED))?;
    read_ticket(reply, &secret, nonce).ok_or_else(|| unreadable(realm))
}

/// A ticket for `server`, or one for a realm that is nearer to it.
pub async fn ask(login: &Kerberos, granting: &Ticket, server: &Principal) -> Issued<Ticket> {
    let (nonce, key) = (random_number()?, &granting.session_key);
    let body = request_body(Vec::new(), server, nonce, CANONICALIZE, KINDS.into_iter());
    let shown = granting.present(&Proof {
        usage: Usage::KdcAuthenticator,
        options: 0,
        checksum: key.checksum(Usage::RequestChecksum, &body)?,
        time: Moment::now(),
        sequence: None,
    })?;
    let request = request(TGS_REQUEST, der::list([padata(PA_TICKET, &shown)]), &body);
    let reply = send(login, &server.realm, &request).await?;
    let reply = Value::message(&reply, TGS_REPLY).ok_or_else(|| refusal(login, server, &reply))?;
    let secret = reply
        .field(6)
        .and_then(|it| key.decrypt(Usage::TicketReply, it));
    let issued = secret.and_then(|secret| read_ticket(reply, &secret, nonce));
    issued.ok_or_else(|| unreadable(&server.realm))
}

fn name(kind: u32, names: &[String]) -> Vec<u8> {
    let names = der::list(names.iter().map(|it| der::string(it)));
    der::record([(0, der::integer(kind)), (1, names)])
}

fn padata(kind: u32, value: &[u8]) -> Vec<u8> {
    der::record([(1, der::integer(kind)), (2, der::octets(value))])
}

fn request_body(
    client: Vec<u8>,
    server: &Principal,
    nonce: u32,
    options: u32,
    key_kinds: impl Iterator<Item = u32>,
) -> Vec<u8> {
    let is_kdc = server.names.first().is_some_and(|it| it == "krbtgt");
    let kind = if is_kdc { SERVICE_NAME } else { HOST_NAME };
    der::record([
        (0, der::flags(options)),
        (1, client),
        (2, der::string(&server.realm)),
        (3, name(kind, &server.names)),
        (5, der::time(Timestamp::now() + MAX_LIFETIME)),
        (7, der::integer(nonce)),
        (8, der::list(key_kinds.map(der::integer))),
    ])
}

fn request(kind: u8, padata: Vec<u8>, body: &[u8]) -> Vec<u8> {
    let request = der::record([
        (1, der::integer(VERSION)),
        (2, der::integer(kind.into())),
        (3, padata),
        (4, body.into()),
    ]);
    der::application(kind, &request)
}

/// The time, encrypted with a key of a type that the KDC's error asks for.
fn prove_key(login: &Kerberos, error: &[u8]) -> Result<Vec<u8>, ControlError> {
    let hint = |kind| {
        let hints = Value::parse(Value::message(error, ERROR)?.field(12)?.content)?;
        let is_it = |it: &Value| it.field(1).and_then(Value::integer) == Some(kind);
        Some(hints.items().find(is_it)?.field(2)?.content)
    };
    let wanted = hint(PA_KEY_KINDS).and_then(Value::parse).into_iter();
    let mut wanted = wanted
        .flat_map(Value::items)
        .flat_map(|it| it.field(0)?.integer());
    let key = wanted.find_map(|kind| login.keys.iter().find(|key| key.kind == kind));
    let key = key.or(login.keys.first());
    let key = key.ok_or_else(|| unreadable(&login.principal.realm))?;
    let now = Moment::now();
    let time = der::record([
        (0, der::time(now.second)),
        (1, der::integer(now.microseconds)),
    ]);
    let proof = padata(PA_TIMESTAMP, &key.encrypt(Usage::Timestamp, &time)?);
    let cookie = hint(PA_COOKIE).map(|cookie| padata(PA_COOKIE, cookie));
    Ok(der::list(cookie.into_iter().chain([proof])))
}

fn read_ticket(reply: Value, secret: &[u8], nonce: u32) -> Option<(Ticket, Duration)> {
    // MIT's KDC gives both replies the second tag.
    let secret =
        Value::message(secret, AS_REPLY_SECRET).or(Value::message(secret, TGS_REPLY_SECRET))?;
    if secret.field(2)?.integer()? != nonce {
        return None;
    }
    // Both times are by the KDC's clock, so ours may differ.
    let start = secret.field(6).or(secret.field(5))?.time()?;
    let lifetime = Duration::try_from(start.duration_until(secret.field(7)?.time()?)).ok()?;
    Some((Ticket::parse(reply, secret)?, lifetime.min(MAX_LIFETIME)))
}

/// To the realm's KDCs in turn, until one answers.
async fn send(login: &Kerberos, realm: &str, request: &[u8]) -> Result<Vec<u8>, ControlError> {
    let mut failure = ControlError::Invalid(format!(
        "no KDC is known for the realm {realm}: list one under [realms] in `krb5.conf`"
    ));
    let mut kdcs = Vec::from_iter(login.realms.kdcs(realm));
    kdcs.sort_by_cached_key(|&it| lock(&SILENT).contains(it));
    for address @ (host, port) in kdcs {
        // Beforehand, since the caller may give up first.
        lock(&SILENT).insert(address.clone());
        let reply = timeout(TIMEOUT, round_trip(address, request)).await;
        let cause = match reply.unwrap_or_else(|late| Err(late.into())) {
            Ok(reply) if error_code(&reply) != Some(SERVICE_UNAVAILABLE) => {
                lock(&SILENT).remove(address);
                return Ok(reply);
            }
            Ok(_) => "it says that it is unavailable".into(),
            Err(error) => error.to_string(),
        };
        failure = ControlError::Unavailable(format!(
            "cannot reach a KDC of {realm} over TCP; the last tried was {host}, port {port}: {cause}"
        ));
    }
    Err(failure)
}

async fn round_trip((host, port): &Address, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect((host.as_str(), *port)).await?;
    frames::write(&mut stream, request).await?;
    let too_long = "its answer is too long, or is not a KDC's";
    frames::read(&mut stream, MAX_REPLY_BYTES, too_long).await
}

fn error_code(reply: &[u8]) -> Option<u32> {
    Value::message(reply, ERROR)?.field(6)?.integer()
}

fn refusal(login: &Kerberos, server: &Principal, reply: &[u8]) -> ControlError {
    error_code(reply).map_or_else(
        || unreadable(&server.realm),
        |it| explain(login, server, it),
    )
}

/// The codes are those of RFC 4120, 7.5.9.
fn explain(login: &Kerberos, server: &Principal, code: u32) -> ControlError {
    let client = &login.principal;
    let cause = match code {
        6 | 68 => format!("it does not know {client}: check `principal` and `kdc`"),
        7 => format!(
            "it does not know {server}: check `serviceName`, and that each broker's and bootstrap \
             name has a principal"
        ),
        1 | 18 | 23 => format!("{client} is disabled, locked or expired: ask its administrator"),
        14 => format!("{client} and {server} must both allow AES with SHA-1"),
        PREAUTH_FAILED | 31 => format!("the key of {client} is not the keytab's: export it again"),
        37 => "its clock and ours are too far apart: set them right".into(),
        _ => format!("Kerberos error {code} for {client} and {server}: see the KDC's log"),
    };
    ControlError::Refused(format!("the KDC refused: {cause}"))
}

fn unreadable(realm: &str) -> ControlError {
    ControlError::Unavailable(format!(
        "the answer from the KDC of {realm} is not a ticket for our request: check its address"
    ))
}

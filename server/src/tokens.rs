//! The file that says whose each token is.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde::Deserialize;
use topicveil_api::Workload;
use topicveil_rules::is_account;

use crate::reloaded::parse_yaml;
use crate::seal::hex;

const MIN_TOKEN_LENGTH: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokensFile {
    tokens: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    token: Option<String>,
    sha256: Option<String>,
    user: Option<String>,
    #[serde(default)]
    groups: Vec<String>,
    service_account: Option<String>,
    expires: Option<Timestamp>,
}

/// By the token's hash, so the time of a lookup says nothing of a token.
pub struct Tokens(HashMap<String, (Workload, Option<Timestamp>)>);

fn hash(token: &str) -> String {
    hex(digest(&SHA256, token.as_bytes()).as_ref())
}

impl Entry {
    fn hash(&self) -> Result<String, String> {
        let is_hash = |it: &str| it.len() == 64 && it.chars().all(|c| c.is_ascii_hexdigit());
        let is_token =
            |it: &str| it.len() >= MIN_TOKEN_LENGTH && it.chars().all(|c| c.is_ascii_graphic());
        match (&self.token, &self.sha256) {
            (Some(token), None) if is_token(token) => Ok(hash(token)),
            (None, Some(hash)) if is_hash(hash) => Ok(hash.to_ascii_lowercase()),
            _ => Err(format!(
                "give either a `token` of {MIN_TOKEN_LENGTH} or more ASCII characters with no space, or its `sha256` in hex"
            )),
        }
    }

    fn caller(&self) -> Result<Workload, String> {
        let account = self.service_account.as_deref();
        let is_one = |it: &&str| is_account(it) && !it.contains(['*', '?']);
        let parts = account.filter(is_one).and_then(|it| it.split_once('/'));
        match (&self.user, parts) {
            (Some(user), _) if account.is_none() => Workload::person(user, self.groups.clone()),
            (None, Some((namespace, name))) if self.groups.is_empty() => {
                Ok(Workload::account(namespace, name))
            }
            _ => Err(
                "give either a `user` with any `groups`, or a `serviceAccount` as namespace/name"
                    .into(),
            ),
        }
    }
}

impl Tokens {
    pub fn parse(files: &[Vec<u8>]) -> Result<Self, String> {
        // The parser quotes a token that stands where a field should.
        let file: TokensFile = parse_yaml(&files.concat()).map_err(|problem| {
            let line = problem.split("line ").nth(1).unwrap_or_default();
            let line: String = line.chars().take_while(char::is_ascii_digit).take(6).collect();
            let place = if line.is_empty() { line } else { format!("line {line}: ") };
            format!("{place}write UTF-8 YAML with a list `tokens`, whose entries have `token` or `sha256`, `user` or `serviceAccount`, and perhaps `groups` and `expires`")
        })?;
        let mut tokens = HashMap::new();
        for (index, entry) in file.tokens.iter().flatten().enumerate() {
            let mut add = || match tokens.insert(entry.hash()?, (entry.caller()?, entry.expires)) {
                Some(_) => Err("an earlier entry has the same token: make another".to_owned()),
                None => Ok(()),
            };
            add().map_err(|problem| format!("tokens[{index}]: {problem}"))?;
        }
        Ok(Self(tokens))
    }

    pub fn caller(&self, token: &str, now: Timestamp) -> Option<&Workload> {
        let (caller, expires) = self.0.get(&hash(token))?;
        expires.is_none_or(|it| now < it).then_some(caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "0123456789-secret";

    #[test]
    fn a_token_is_known_by_its_hash_until_it_expires() {
        let hash = hash(TOKEN).to_uppercase();
        let text =
            format!("tokens: [{{sha256: {hash}, user: ann, expires: 2030-01-01T00:00:00Z}}]");
        let tokens = Tokens::parse(&[text.into()]).unwrap();
        assert!(tokens.caller(TOKEN, Timestamp::UNIX_EPOCH).is_some());
        assert!(tokens.caller(&hash, Timestamp::UNIX_EPOCH).is_none());
        assert!(tokens.caller(TOKEN, Timestamp::MAX).is_none());
    }

    #[test]
    fn a_mistake_is_refused_and_no_token_is_quoted() {
        for entries in [
            "{token: short-secret, user: ann}",
            "{TOKEN: ann}",
            "TOKEN",
            "{token: TOKEN}",
            "{token: TOKEN, serviceAccount: 'hr/*'}",
            "{token: TOKEN, user: ann, serviceAccount: hr/job}",
            "{token: TOKEN, user: ann}, {token: TOKEN, user: bob}",
        ] {
            let text = format!("tokens: [{}]", entries.replace("TOKEN", TOKEN));
            let problem = Tokens::parse(&[text.into()]).err().expect(entries);
            assert!(!problem.contains("secret"), "{problem}");
        }
    }
}

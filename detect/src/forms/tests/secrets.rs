//! Tokens are put together here, so that no scanner takes them for real.

use super::check;
use crate::Detector;

fn noise(len: usize) -> String {
    "a1B2c3D4e5F6g7H8".chars().cycle().take(len).collect()
}

pub fn tokens() -> Vec<String> {
    let key = |edge: &str| format!("-----{edge} RSA {} KEY-----", "PRIVATE");
    vec![
        format!("use «{}p_{}».", "gh", noise(36)),
        format!("«{}pat-{}»", "gl", noise(20)),
        format!("«{}b-1234567890-1234567890-{}»", "xox", noise(24)),
        format!("key=«{}_live_{}»&a=1", "sk", noise(24)),
        format!("«{}-proj-{}»", "sk", noise(48)),
        format!("«{}IA{}»", "AK", noise(16).to_uppercase()),
        format!("«{}za{}»", "AI", noise(35)),
        format!("«{}.{}.{}».", "SG", noise(22), noise(43)),
        format!("«{0}J{1}.{0}J{1}.{1}». Next", "ey", noise(20)),
        format!("Authorization: Bearer «{}»", noise(24)),
        format!("Authorization: Basic «{}{}»", "YW5uOm9w", "ZW4gc2VzYW1l"),
        format!(
            "a «{}\n{}\nAb==\n{}» b",
            key("BEGIN"),
            noise(64),
            key("END")
        ),
        format!("«{}\n{}» was cut", key("BEGIN"), noise(64)),
        format!("1,«$2b$12${}»,ann", noise(53)),
        format!(
            "«$argon2id$v=19$m=65536,t=3,p=4${}${}»",
            noise(22),
            noise(43)
        ),
        format!("root:«$6${}${}»:19000", noise(16), noise(86)),
        format!("«pbkdf2_sha256$600000${}${}=»", noise(22), noise(43)),
        format!("{} is how a key starts", key("BEGIN")),
        format!("-----BEGIN PUBLIC KEY-----\n{}", noise(64)),
        format!("{}p_{}", "gh", "x".repeat(36)),
    ]
}

#[test]
fn tokens_keys_and_hashes() {
    check(Detector::Secret, &tokens());
}

#[test]
fn a_password_in_a_url_may_hold_anything() {
    for password in [
        "hunter2", "p@ss", "a/b#c?d", "a:b", "p%40ss", "é'\"ü!", "1234",
    ] {
        check(
            Detector::Secret,
            &[
                format!("postgres://app:«{password}»@db.example.com:5432/shop?by=a@example.com"),
                format!("redis://:«{password}»@cache is down"),
                format!("Server=db;User Id=sa;Password=«{password}»;Encrypt=true"),
            ],
        );
    }
}

pub const PASSWORDS: &[&str] = &[
    "Driver=x;PWD={«a;b}}c»};",
    "jdbc:oracle:thin:scott/«tiger»@db:1521:orcl",
    "admin:«s3cretPw»@db.example.com:5432/app",
    "app:«s3cret»@tcp(db:3306)/shop",
    "my password is «hunter2».",
    "the password for the test server is «hunter2»",
    "My password is «swordfish», thanks",
    "the password was changed to \"«open sesame»\"",
    "mein Passwort ist «Sommer2024!»",
    "CVV «123», and my PIN is «4821»",
];

#[test]
fn passwords_in_strings_and_sentences() {
    check(Detector::Secret, PASSWORDS);
}

#[test]
fn placeholders_and_talk_of_passwords_are_no_secrets() {
    check(
        Detector::Secret,
        &[
            "postgres://app:${PASSWORD}@db/shop",
            "jdbc:oracle:thin:@db:1521/orcl",
            "kafka/broker@db:9092",
            "postgres://app:****@db/shop",
            "postgres://app:tv1:AbC123@db/shop",
            "my password is tv2:AbC123",
            "Server=db;Password={{ password }};",
            "https://example.com:8443/users/ann@example.com",
            "my password is wrong. The password is too short",
            "Bearer authentication and Basic information",
            "Bearer YOUR_ACCESS_TOKEN",
            "sk-learn-is-a-library-for-machine-learning-in-python",
            "costs $5$ or $6$",
            "pin 13 is high",
        ],
    );
}

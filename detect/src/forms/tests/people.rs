use super::check;
use crate::Detector;

pub const BIRTHS: &[&str] = &[
    "born on «3 May 1980», 12 days late",
    "Her date of birth is «May 3rd, 1980».",
    "DOB «03/05/1980»",
    "d.o.b. «03-MAY-80»",
    "born in Leeds on the «3rd of May 1980»",
    "birthdate «1980-05-03»T00:00:00Z",
    "geboren am «3. März 1980», geb. «3.5.80»",
    "née le «1er août 1980»",
    "nacido el «3 de mayo de 1980»",
    "born to run 3 miles, born in 1980, DOB 45/45/1980",
];

#[test]
fn birth_dates_after_their_phrase() {
    check(Detector::BirthDate, BIRTHS);
}

pub const USERNAMES: &[&str] = &[
    "my username is «annlee».",
    "the user name is «ann_lee84» now",
    "logged in as «ann» at noon",
    "Accepted publickey for «ann» from 203.0.113.7 port 22",
    "Failed password for invalid user «ann» from 2001:db8::1 port 22",
    "session opened for user «ann»(uid=1000)",
    "authentication failed for user \"«ann»\"",
    "thanks «@ann_lee»!",
    "the username is taken, so I logged in as a guest",
    "logged in as tv1:AbC123",
    "a password for access from home",
    "@Override @media follow @types/node",
];

#[test]
fn usernames_by_the_words_around_them() {
    check(Detector::Username, USERNAMES);
}

pub const HEALTH: &[&str] = &[
    "She was diagnosed with «type 2 diabetes» in 2019.",
    "diagnosed with «Crohn's disease» last year",
    "he is «HIV-positive»",
    "a diabetic menu, diagnosed with the profiler",
];

#[test]
fn plain_statements_of_health() {
    check(Detector::Sensitive, HEALTH);
}

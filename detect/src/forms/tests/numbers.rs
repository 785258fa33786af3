use super::{check, found};
use crate::{Detector, Detectors};

const CHECKED: &[&str] = &[
    "RSSMRA85T10A562S",
    "1 84 12 76 451 089 46",
    "811228-9874",
    "19811228-9874",
    "131052-308T",
    "85.07.30-033.28",
    "756.9217.0769.85",
    "11010519491231002X",
    "900101-1234568",
    "HEGG560427MVZRRL04",
];

#[test]
fn national_numbers_need_their_check_digits() {
    for id in CHECKED {
        check(Detector::GovernmentId, &[format!("see «{id}».")]);
        let wrong = format!("{}1", &id[..id.len() - 1]);
        assert_eq!(found(wrong.as_bytes()), [], "{wrong}");
    }
}

pub const DOCUMENTS: &[&str] = &[
    "«ABCPE1234F» and «912-70-1234»",
    "身份证«11010519491231002X»。",
    "«P<UTOERIKSSON<<ANNA<MARIA<<<<<<<<<<<<<<<<<<<»\n«L898902C36UTO7408122F1204159ZE184226B<<<<<10»",
    "«I<UTOD231458907<<<<<<<<<<<<<<<»\n«7408122F1204159UTO<<<<<<<<<<<6»",
    "my passport number is «K37263310», thanks",
    "Driver's licence no. «D123-4567-8901» expires",
    "tax ID «12 345 678 901»",
    "Personalausweis «L01X00T47»",
    "PESEL «44051401359» 2 times",
    "passport 2024-01-05, passport photos 35x45, order 811228-9874",
];

#[test]
fn documents_by_form_or_phrase() {
    check(Detector::GovernmentId, DOCUMENTS);
}

pub const ACCOUNTS: &[&str] = &[
    "sort code «20-00-00», account number «55779911».",
    "my routing number is «021000021»",
    "Kontonummer «532 013 000»",
    "AWS account number 123456789012",
    "bank account 12500.00 overdrawn, account number 7",
];

#[test]
fn accounts_after_their_phrase() {
    check(Detector::BankAccount, ACCOUNTS);
}

pub const DEVICES: &[&str] = &[
    "mac:«00:1a:2b:3c:4d:5e», «AA-BB-CC-DD-EE-FF» and «001a.2b3c.4d5e».",
    "at «8:0:27:4e:66:a1» on en0",
    "IMEI «490154203237518» or «49-015420-323751-8»",
    "«0x52908400098527886E0F7030069857D2E4169EE7»",
    "«1A1zP1eP5QGefi2DMPTfTL5SLmv7DivfNa», «bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4»",
    "00:00:00:00:00:00 ff:ff:ff:ff:ff:ff 00:1a:2b:3c:4d:5e:6f:70 24-01-05-10-30-45",
    "490154203237518, IMEI 490154203237519",
];

#[test]
fn devices_and_wallets() {
    check(Detector::DeviceId, DEVICES);
}

#[test]
fn a_proven_kind_outranks_a_phrase_and_a_phrase_a_phone() {
    for (text, kind) in [
        ("tax ID 140-11-2249", Detector::UsSsn),
        ("DNI 12345678Z", Detector::EsDni),
        ("bank account GB82 WEST 1234 5698 7654 32", Detector::Iban),
        ("passport 415-555-0132", Detector::GovernmentId),
    ] {
        let mut spans = Vec::new();
        Detectors::new(Detector::ALL).find(text.as_bytes(), None, &mut spans);
        let kinds: Vec<_> = spans.iter().map(|span| span.detector).collect();
        assert_eq!(kinds, [kind], "{text}");
    }
}

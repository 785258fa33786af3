use super::check;
use crate::Detector::*;

#[test]
fn ibans_are_found_in_any_case_and_grouping() {
    check(
        Iban,
        &[
            "«GB82WEST12345698765432»",
            "to «GB82 WEST 1234 5698 7654 32» by noon",
            "to «nl91abna0417164300».",
            "«DE75-5121-0800-1245-1261-99»",
            "«de75512108001245126199»",
            "«NO93 8601 1117 947»",
            "«BE68 5390 0754 7034» 2024",
            "«FR14 2004 1010 0505 0001 3M02 606»",
            "«MT84MALT011000012345MTLCAST001S»",
            "IBAN«DE75512108001245126199»",
            "GB82WEST12345698765433",
            "GB82WEST123456987654321",
            "ZZ82WEST12345698765432",
        ],
    );
}

#[test]
fn email_addresses_are_found_without_the_punctuation_around_them() {
    check(
        Email,
        &[
            "«a.b+tag@mail.example.co.uk».",
            "<«o'neil@example.com»>",
            "'«x@example.org»'",
            "mailto:«x@example.org»?subject=hi",
            "«josé@bücher.example»",
            "«X_Y@EXAMPLE.COM»",
            "?to=«x%40example.org»&a=1",
            "«a@example.com»,«b@example.com»",
            "see...«a@example.com»",
            "hi\\n«a@example.com»",
            "«4155550132@example.com»",
            "«a@example.com»-- sent",
            "https://example.com/users/«a@example.com»/orders",
            "連絡先は«a@example.com»です",
        ],
    );
}

#[test]
fn other_uses_of_the_at_sign_are_not_email_addresses() {
    check(
        Email,
        &[
            "logo@2x.png",
            "react@18.2.0",
            "root@localhost",
            "@example.com",
            "java.lang.Object@1b6d3586",
            "3@4.50",
            "git@example.com:team/repo.git",
            "postgres://app:secret@db.example.com/shop",
            "getty@tty1.service",
            "members@odata.bind",
            "calendar@odata.navigationLink",
        ],
    );
}

#[test]
fn ip_addresses_are_found_whole() {
    check(
        IpAddress,
        &[
            "«203.0.113.7»",
            "«10.0.0.1»:8080",
            "«192.168.1.20»/24",
            "http://«198.51.100.4»/a",
            "seen at «203.0.113.7».",
            "«8.8.8.8»",
            "login from «1.2.3.4»",
            "«2001:db8::7:1»",
            "[«2001:db8::1»]:443",
            "peer:«2001:db8::1»",
            "«fe80::1»%eth0",
            "«::ffff:203.0.113.7»",
            "«2001:0DB8:0000:0000:0000:FF00:0042:8329».",
            "«2001:db8::1»: refused",
            "«203.0.113.7»-«203.0.113.9»",
        ],
    );
}

#[test]
fn versions_times_and_code_are_not_ip_addresses() {
    check(
        IpAddress,
        &[
            "256.1.1.1",
            "1.3.6.1.4.1.311",
            "127.0.0.1",
            "0.0.0.0",
            "255.255.255.0",
            "v10.2.3.4",
            "version 10.2.3.4",
            "2.14.3.187",
            "Chrome/120.0.60.109",
            "libfoo-32.1.0.4.jar",
            "upgraded from 1.2.3.4 to 1.2.3.5",
            "::1",
            "f :: a -> b",
            "dead::beef",
            "std::vector",
            "2001::db8::1",
            "12:30:45",
            "00:1a:2b:3c:4d:5e",
            "00:1a:2b:3c:4d:5e:6f:70",
            "2001:db8:1:2:3:4:5:6:7a:8",
        ],
    );
}

#[test]
fn national_insurance_numbers_need_an_allocated_prefix() {
    check(
        UkNino,
        &[
            "«AB123456C»",
            "is «JG 10 37 59 A».",
            "«jg103759a»",
            "NI number: «ab 12 34 56 c»",
            "GB123456C",
            "DA123456C",
            "AB123456E",
            "at 123456 a day",
            "ab123456c",
        ],
    );
}

#[test]
fn dni_and_nie_numbers_need_their_check_letter() {
    check(
        EsDni,
        &[
            "«12345678Z»",
            "con «12.345.678-Z».",
            "«12345678z»",
            "«X1234567L»",
            "«Y-1234567-X»",
            "DNI «12345678 Z»",
            "12345678A",
            "112345678Z",
            "sent 12345689 B",
        ],
    );
}

#[test]
fn a_login_to_a_host_is_not_an_email_address() {
    for password in [
        "s3cr3t!x",
        "pa$$word",
        "a/b+c=d",
        "p@ss.word",
        "p%40ss.word",
        "12#ab",
        "a:b",
        "a?b&c",
        "it's(ok)x",
        "pä§ss",
        "a\"b",
        "two words",
        "a,b;c",
        "123/ab",
        "p@ss.wo/rd",
        "a=\"b",
    ] {
        let url = format!("postgres://app:{password}@db.example.com:5432/shop");
        check(
            Email,
            &[&url, &format!("jdbc:{url}"), &url.replace('/', "\\/")],
        );
    }
    check(
        Email,
        &[
            "redis://:s3!cret@example.com",
            "https://ann.lee:pa$s@example.com",
            "ssh://root@host.example.com:22",
            "jdbc:oracle:thin:scott/tiger@ora.example.com:1521:orcl",
            "scott/tiger@ora.example.com:1521/orcl",
            "dsn=app:pa$s@example.com:5432",
            "app:p@ss.word@example.com:5432/shop",
            "?u=postgres%3A%2F%2Fapp%3Asecret%40db.example.com",
        ],
    );
}

#[test]
fn an_email_address_in_or_near_a_url_is_still_one() {
    check(
        Email,
        &[
            "https://example.com:8080/users/«ann@example.com»",
            "http://api:8080?to=«ann@example.com»",
            "https://example.com:{port}/u/«ann@example.com»/orders",
            "http://localhost:3000,«ann@example.com»",
            "see https://example.com: ask «ann@example.com»/sales",
            r#"{"url":"https://example.com:443","to":"«ann@example.com»"}"#,
            "postgres://app:secret@db.example.com/shop?owner=«ann@example.com»",
            "postgres://app:secret@db/shop by «ann@example.com»",
            "smtp://«ann@example.com»:secret@smtp.example.com:587",
            "smtp://«ann%40example.com»:secret@smtp.example.com",
            "user:«ann@example.com»",
            "user:«ann@example.com»/inbox",
            "E-Mail-Adresse:«ann@example.de»/Tel.",
            "member:«ann@pg.example.edu»",
            "«ann@pg.example.edu»: hello",
            "order:42:$19.99:«ann@example.com»",
            "msg:Hi!«ann@example.com»",
            "user:«pass@example.com»",
            "jdbc:h2:mem;user=«ann@example.com»",
            "ssh «ann@example.com»",
            "//user:«ann@example.com»",
            "imap://«ann@example.com»",
            "«ann@example.com»:/home/ann",
            "user:«ann@example.com»:1234",
            "login:«ann@example.com»:2024-01-01",
            "https://example.com/#/u/«ann@example.com»",
            "user:42#«ann@example.com»",
            "session:«ann@example.com»:1699999999",
            "cc:«ann@example.com»/«bob@example.com»",
            "owners:«ann@example.com»/«bob@example.com»",
            "sip:«ann@example.com»:5060",
            "«ann@example.com»:hunter2",
            "«ann@example.com»: hello",
            "ssh key of «ann@example.com»",
        ],
    );
}

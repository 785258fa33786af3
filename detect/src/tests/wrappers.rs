use super::{check, check_in};
use crate::Detector::{self, *};
use crate::telling_name;

/// An empty name is a position in a list.
fn name_of(path: &str) -> String {
    let mut names = path.rsplit('.').map(str::as_bytes);
    String::from_utf8(telling_name(names.next().unwrap(), names).into()).unwrap()
}

#[track_caller]
fn check_under(detector: Detector, paths: &[&str], cases: &[&str]) {
    for path in paths {
        check_in(detector, Some(&name_of(path)), cases);
    }
}

#[test]
fn a_wrapper_or_a_generic_leaf_takes_its_parents_name() {
    for (path, expected) in [
        ("user.tax_id.value", "tax_id"),
        ("phone.string", "phone"),
        ("phone.$numberLong", "phone"),
        ("Item.ssn.S", "ssn"),
        ("phones.L..N", "phones"),
        ("ssn.string_value", "ssn"),
        ("ssn.raw", "ssn"),
        ("order_id.value", "order_id"),
        ("pay.card.number", "card.number"),
        ("card.mapValue.fields.number.stringValue", "card.number"),
        ("phones..number", "phones.number"),
        ("phones.home.number", "phones.number"),
        ("order.number", "order.number"),
        ("results..name.first", "name.first"),
        ("customer.name.full", "customer.name"),
        ("dob.date", "dob.date"),
        ("card.brand", "brand"),
        ("value", "value"),
    ] {
        assert_eq!(name_of(path).replace('^', ""), expected, "{path}");
    }
}

#[test]
fn a_parent_such_as_an_order_names_only_its_own_value() {
    for (path, expected) in [
        ("items..value", "value"),
        ("order.fields..value", "value"),
        ("transaction.raw", "raw"),
        ("Item.name.S", "name"),
        ("destination.name", "name"),
        ("customer.number", "number"),
        ("cells..value", "value"),
    ] {
        assert_eq!(name_of(path).replace('^', ""), expected, "{path}");
    }
}

#[test]
fn a_dotted_name_is_read_as_a_path() {
    for field in ["tax_id.value", "tax_id.S", "tax_id.raw", "tax.number"] {
        check_in(UsSsn, Some(field), &["«536221847»"]);
    }
    for field in ["name.first", "name_last", "surname.string", "name.given.0"] {
        check_in(Person, Some(field), &["«zzyzx»"]);
    }
    for field in ["font.name.family", "file_name_full", "page.first"] {
        check_in(Person, Some(field), &["zzyzx"]);
    }
    check_in(Phone, Some("order_id.string"), &["«415-555-0132»"]);
    check_in(Phone, Some("order.raw"), &["«415-555-0132»"]);
}

#[test]
fn keys_in_a_text_are_read_as_a_path() {
    check(
        UsSsn,
        &[
            r#""tax_id":{"value":"«536221847»"}"#,
            r#"{"ssn": {"kind": "us", "raw": "«536221847»"}}"#,
            r#"{\"tax_id\":{\"S\":\"«536221847»\"}}"#,
            "{'tax_id': {'stringValue': '«536221847»'}}",
            "<ssn><value>«536221847»</value></ssn>",
            r#"{"ssn":{"kind":"us"},"rank":{"raw":"536221847"}}"#,
        ],
    );
    check(
        Phone,
        &[
            r#"{"phone":{"string":"«4155550132»"}}"#,
            r#"{"phone":{"$numberLong":"«4155550132»"}}"#,
            r#"{"phones":[{"type":"home","number":"«4155550132»"},{"number":«4155550133»}]}"#,
            r#"{"phones":["«4155550132»","«5550133»"],"sizes":[1,4155550134]}"#,
            "{\n  \"phone\": {\n    \"type\": 1,\n    \"raw\": «4155550132»\n  }\n}",
            "phone { kind: HOME number: «4155550132» }",
            "phone: NumberLong(«4155550132»)",
            r#"{"phone":{"verified_at":1700000000}}"#,
            r#"{"order_id":{"S":"«415-555-0132»"}}"#,
        ],
    );
    check_in(UsSsn, Some("tax_id"), &[r#"{"S":"«536221847»"}"#]);
}

#[test]
fn a_parent_excuses_nothing() {
    let card = "«4111111111111111»";
    for path in [
        "transaction.value",
        "order.number",
        "code.value",
        "ref.string",
        "date.value",
        "order_id.S",
        "serial.long",
    ] {
        check_under(CreditCard, &[path], &[card]);
        check_under(Phone, &[path], &["«415-555-0132»"]);
        let (parent, key) = path.split_once('.').unwrap();
        let json = format!(r#"{{"{parent}":{{"{key}":"{card}"}}}}"#);
        let later = format!(r#"{{"{parent}":{{"n":1,"{key}":"{card}"}}}}"#);
        check(CreditCard, &[&json, &later, &json.replace('"', "\\\"")]);
        check_in(
            CreditCard,
            Some(parent),
            &[&format!(r#"{{"{key}":"{card}"}}"#)],
        );
    }
    check_under(
        Person,
        &["item.value", "status.string"],
        &["«Maria Gonzalez»"],
    );
    check_under(IpAddress, &["build.value"], &["«203.0.113.7»"]);
    check_under(
        CreditCard,
        &["order.date", "order_number"],
        &["4111111111111111"],
    );
}

#[test]
fn no_excuse_is_heard_through_a_list_or_a_foreign_word() {
    check(
        CreditCard,
        &[
            r#"{"orders":[1,«4111111111111111»]}"#,
            "total credit «4111111111111111»",
            "перевод в «4111111111111111»",
        ],
    );
    check_under(
        CreditCard,
        &["ref_string", "order_numero"],
        &["«4111111111111111»"],
    );
}

#[test]
fn the_id_of_a_payment_is_no_word_of_payment() {
    check_under(CreditCard, &["payment.value"], &["«4111111111111111110»"]);
    check_under(CreditCard, &["payment_id.value"], &["4111111111111111110"]);
    check(
        CreditCard,
        &[r#"{"payment_id":{"value":"4111111111111111110"}}"#],
    );
}

#[test]
fn a_roles_name_must_look_like_a_persons() {
    let paths = [
        "driver.name",
        "owner.name",
        "customer.name",
        "owner.name.string",
        "contact.name",
    ];
    check_under(
        Person,
        &paths,
        &[
            "nodejs",
            "mongo-java-driver",
            "facebook",
            "Acme Corp",
            "«Maria Gonzalez»",
        ],
    );
    check_under(
        Person,
        &["name.first", "owner.name.last", "customer_name.value"],
        &["«zzyzx»"],
    );
}

#[test]
fn an_ambiguous_word_needs_a_value_that_bears_it_out() {
    let paths = [
        "revenue.telecom",
        "cell.value",
        "cell.long",
        "mobile.new",
        "phone.other",
        "mobil",
        "gsm",
    ];
    check_under(
        Phone,
        &paths,
        &[
            "1250000",
            "12500000",
            "1234567",
            "2500000000",
            "1 250 300",
            "1250.3456",
        ],
    );
    check_under(
        Phone,
        &paths,
        &["«4155550132»", "«01711234567»", "«555-0132»"],
    );
    check_under(
        UsSsn,
        &["social.other", "ss.value", "tin.value", "cpr"],
        &["123456789"],
    );
    check(
        Phone,
        &[
            "gsm: 1250000",
            r#"{"mobile":{"new":1234567}}"#,
            r#"{"cell":{"long":1250000}}"#,
        ],
    );
    check_under(
        Phone,
        &[
            "phone.string",
            "phone.value",
            "mobile.number",
            "gsm_nr",
            "cell",
            "phone_gsm",
        ],
        &["«5550132»"],
    );
    check_under(
        UsSsn,
        &["tax_id.value", "social_security.value", "ssn.raw"],
        &["«536221847»"],
    );
}

#[test]
fn a_parent_still_names_the_later_kinds() {
    check_under(Postcode, &["zip.value", "zip.S"], &["«94110»"]);
    check_under(BirthDate, &["dob.date"], &["«1984-03-07»"]);
}

#[test]
fn only_the_end_of_a_long_name_is_read() {
    let long = "éB".repeat(1000);
    check_in(Phone, Some(&format!("{long}_phone")), &["«5550132»"]);
    check_in(Phone, Some(&format!("phone_{long}")), &["5550132"]);
}

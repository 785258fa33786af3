use super::{check, check_in};
use crate::Detector::*;
use crate::telling_name;

/// An empty name is a position in a list.
fn name_of(path: &str) -> String {
    let mut names = path.rsplit('.').map(str::as_bytes);
    String::from_utf8(telling_name(names.next().unwrap(), names).into()).unwrap()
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
        assert_eq!(name_of(path), expected, "{path}");
    }
}

#[test]
fn a_parent_excuses_only_its_own_value() {
    for (path, expected) in [
        ("items..value", "value"),
        ("order.fields..value", "value"),
        ("transaction.raw", "raw"),
        ("Item.name.S", "name"),
        ("destination.name", "name"),
        ("customer.number", "number"),
        ("cells..value", "value"),
    ] {
        assert_eq!(name_of(path), expected, "{path}");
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
    check_in(Phone, Some("order_id.string"), &["415-555-0132"]);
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
            r#"{"order_id":{"S":"415-555-0132"}}"#,
        ],
    );
    check_in(UsSsn, Some("tax_id"), &[r#"{"S":"«536221847»"}"#]);
}

use super::check_in;
use crate::Detector::*;

#[test]
fn a_field_name_is_read_in_any_case_convention() {
    for field in [
        "phone",
        "phone_number",
        "phoneNumber",
        "home-phone",
        "PHONE_NO",
        "customerTel2",
        "phones",
        "contact_number",
        "phone_e164",
    ] {
        check_in(Phone, Some(field), &["«4155550132»"]);
    }
    check_in(UsSsn, Some("customerSSN"), &["«536221847»"]);
    check_in(UsSsn, Some("social_security_number"), &["«536221847»"]);
    check_in(CaSin, Some("social_insurance_number"), &["«130692544»"]);
}

#[test]
fn a_number_in_a_field_for_ids_times_or_amounts_is_not_pii() {
    for field in [
        "order_id",
        "orderNumber",
        "id",
        "user_id",
        "timestamp",
        "total_amount",
    ] {
        check_in(
            Phone,
            Some(field),
            &["4155550132", "415-555-0132", "4012888888881881"],
        );
    }
    check_in(IpAddress, Some("app_version"), &["10.2.3.4"]);
}

#[test]
fn a_field_name_does_not_excuse_what_is_plainly_pii() {
    check_in(UsSsn, Some("customer_id"), &["«536-22-1847»"]);
    check_in(Email, Some("order_id"), &["«a@example.com»"]);
    check_in(CreditCard, Some("order_id"), &["«4012 8888 8888 1881»"]);
    for field in ["order_notes", "order", "account_number", "card_id"] {
        check_in(
            CreditCard,
            Some(field),
            &[
                "paid with «4012888888881881»",
                "{\"x\":\"«4012888888881881»\"}",
            ],
        );
    }
    check_in(CreditCard, Some("account_number"), &["«4012888888881881»"]);
    check_in(
        Person,
        Some("status"),
        &["Left with the neighbour, «Maria Gonzalez», at noon"],
    );
}

#[test]
fn the_field_decides_whether_austin_is_a_person() {
    for field in ["city", "billingCity", "city_name", "product"] {
        check_in(Person, Some(field), &["Austin", "Charlotte"]);
    }
    for field in ["first_name", "lastName", "surname", "customer-name"] {
        check_in(
            Person,
            Some(field),
            &[
                "«Austin»",
                " «zzyzx» ",
                "«山田»",
                "N/A",
                "unknown",
                "",
                "[person]",
            ],
        );
    }
    check_in(
        Person,
        Some("name"),
        &["«Maria Gonzalez»", "Wireless Keyboard"],
    );
}

#[test]
fn names_and_labels_are_read_in_european_languages() {
    for name in [
        "Telefonnummer",
        "numéro de téléphone",
        "teléfono_móvil",
        "TELÉFONO",
        "cellulare",
        "numer_telefonu",
        "Телефон",
        "τηλέφωνο",
    ] {
        check_in(Phone, Some(name), &["«612345678»"]);
        check_in(Phone, None, &[&format!("{name}: «612345678»")]);
    }
    for name in ["Kartennummer", "carte n°", "número do cartão de crédito"] {
        check_in(CreditCard, None, &[&format!("{name} «4222222222222»")]);
    }
    for name in ["prénom", "nom_de_famille", "cognome", "imię", "Příjmení"] {
        check_in(Person, Some(name), &["«zzyzx»"]);
    }
    for name in ["nombre_producto", "nom_fichier"] {
        check_in(Person, Some(name), &["zzyzx"]);
    }
    check_in(UsSsn, Some("Sozialversicherungsnummer"), &["«536221847»"]);
}

#[test]
fn a_piece_of_a_uuid_or_a_hash_is_no_label() {
    check_in(
        CreditCard,
        None,
        &[
            "0b1e7a52-3f0d-4614-97cc-592105898411",
            "cc235420-7429-4921-affc-0b1e7a523f0d",
            "0b1e7a52-3f0d-4614-9cc2-583418336247",
            "0B1E7A52-3F0D-4614-97CC-592105898411",
            "0b1e7a523f0d461497cc592105898411",
            "0b1e7a52-3f0d-4614-97cc-0b1e7a523f0d 4111111111111111110",
            "cc-«592105898411»",
            "cc2: «592105898411»",
            "0b1e7a52-3f0d-4614-97ab-0b1e7a523f0d cc «592105898411»",
        ],
    );
}

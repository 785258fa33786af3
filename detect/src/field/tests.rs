use serde_json::Value;

use super::vocabulary::{Sense, listed};
use super::*;
use crate::{Detector, Detectors};

fn all() -> Detectors {
    Detectors::new(Detector::ALL)
}

fn leaves(path: &str, value: &Value, visit: &mut dyn FnMut(&str, &str, ValueType)) {
    match value {
        Value::Object(members) => members.iter().for_each(|(name, member)| {
            leaves(
                format!("{path}.{name}").trim_start_matches('.'),
                member,
                visit,
            )
        }),
        Value::Array(items) => items.iter().for_each(|item| leaves(path, item, visit)),
        Value::String(text) => visit(path, text, ValueType::Text),
        Value::Bool(_) => visit(path, &value.to_string(), ValueType::Boolean),
        Value::Number(_) => visit(path, &value.to_string(), ValueType::Integer),
        Value::Null => {}
    }
}

/// `json` is one record or a list of them. Gives each path with its verdicts.
fn verdicts(source: &str, json: &str) -> Vec<(String, Verdict)> {
    let mut fields = std::collections::BTreeMap::new();
    let (mut label, mut spans) = (Label::default(), Vec::new());
    leaves(
        "",
        &serde_json::from_str(json).unwrap(),
        &mut |path, text, value_type| {
            let (text, name) = (text.as_bytes(), path.rsplit('.').next());
            let field = fields
                .entry(path.to_owned())
                .or_insert_with(|| Field::new("", path));
            field.add(
                all(),
                &FieldValue {
                    text,
                    name,
                    value_type,
                },
                &mut label,
                &mut spans,
            );
        },
    );
    let judged = judge(all(), source, &fields.values().collect::<Vec<_>>());
    let rows = fields.keys().zip(judged);
    rows.flat_map(|(path, verdicts)| verdicts.into_iter().map(|it| (path.clone(), it)))
        .collect()
}

fn listing(json: &str) -> String {
    let rows = verdicts("t", json).into_iter();
    let rows: Vec<_> = rows
        .map(|(path, it)| format!("{path}={}", it.detector))
        .collect();
    rows.join(" ")
}

fn column(name: &str, values: &[&str]) -> String {
    let records = values.iter().map(|value| serde_json::json!({name: value}));
    listing(&Value::from_iter(records).to_string())
}

fn found(detectors: Detectors, name: Option<&str>, text: &str) -> String {
    let mut spans = Vec::new();
    detectors.find(text.as_bytes(), name, &mut spans);
    let spans = spans
        .iter()
        .map(|it| format!("{}<{}>", it.detector, &text[it.start..it.end]));
    spans.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_name_is_read_in_any_spelling_and_in_european_languages() {
    for (names, value, kind) in [
        (
            "D.O.B.|Date of birth (dd.mm.yyyy)|date_of_birth|dateOfBirth|DATEOFBIRTH|Date of Birth|Geburtsdatum|fecha_nacimiento|DATA_URODZENIA",
            "1980-05-03",
            "birth-date",
        ),
        (
            "password|userPassword|passwd|mot_de_passe|Contraseña|wachtwoord",
            "hunter two",
            "secret",
        ),
        ("cvv|card_cvc|cardSecurityCode", "737", "secret"),
        (
            "zip|ShipPostalCode|PLZ|Lieferplz|code_postal|CEP",
            "10115",
            "postcode",
        ),
        (
            "street|addressLine1|Straße|Rechnungsadresse|ENDEREÇO|c_address",
            "Am Anger",
            "street-address",
        ),
        (
            "user_name|screenName|Benutzername|login",
            "qwyx",
            "username",
        ),
        (
            "passport_no|driversLicense|Steuernummer|PESEL",
            "C01X00T47",
            "government-id",
        ),
        (
            "bank_account|Kontonummer|accountNumber",
            "0532013000",
            "bank-account",
        ),
        ("imei|advertising_id", "35209900176148", "device-id"),
        ("gender|Geschlecht|sexo|płeć", "F", "sensitive"),
        ("lat|pickup_latitude|Breitengrad", "52.5200", "coordinates"),
        ("Nachname|prénom|cognome|cust_lname", "Zzyzx", "person"),
        ("Telefonnummer|numer_telefonu|móvil", "612345678", "phone"),
    ] {
        for name in names.split('|') {
            assert_eq!(column(name, &[value]), format!("{name}={kind}"));
        }
    }
}

#[test]
fn a_field_that_tells_of_personal_data_and_holds_none_is_not_listed() {
    let record = r#"{"password_changed_at":"2024-01-02T03:04:05Z","has_password":true,"password_policy":"strict",
        "address_id":4711,"address_type":"home","cvc_check":"pass","last_login":"2024-01-02","zip":"archive.tar",
        "birth_place":"Lyon","trace":"abc","compass":"north","token":"word","secret_name":"db-login",
        "address":"0.0.0.0:80","email_verified":true,"user_id":42,"long":12}"#;
    assert_eq!(listing(record), "");
}

#[test]
fn masks_envelopes_and_placeholders_are_not_listed() {
    for value in [
        "",
        "N/A",
        "null",
        "********",
        "[secret]",
        "[REDACTED]",
        "${DB_PASSWORD}",
        "0",
        "tv1:AAECAwQF",
    ] {
        for name in ["password", "last_name", "zip", "street"] {
            assert_eq!(column(name, &[value]), "", "{name} {value}");
        }
    }
    assert_eq!(column("card_number", &["************1111"]), "");
    assert_eq!(column("password", &["ab**12xxxx"]), "password=secret");
}

#[test]
fn parents_give_a_plain_leaf_its_meaning() {
    let record = r#"{"tax_id":{"value":"12 345 678 901"},"dob":{"date":"1980-05-03","age":44},
        "name":{"first":"Zzyzx"},"address":{"line":["Am Anger"]},"product":{"name":"Charlotte Rose"}}"#;
    let expected = "address.line=street-address dob.date=birth-date name.first=person tax_id.value=government-id";
    assert_eq!(listing(record), expected);
}

#[test]
fn siblings_tell_a_person_s_position_and_sex_from_a_place_s_and_an_animal_s() {
    let place = r#"{"name":"Heathrow","iata":"LHR","zip":"10115","lat":51.4706,"lon":-0.4619}"#;
    assert_eq!(listing(place), "");
    let ride = r#"{"driver_id":7,"lat":51.4706,"lon":-0.4619}"#;
    assert_eq!(listing(ride), "lat=coordinates lon=coordinates");
    assert_eq!(listing(r#"{"species":"Gentoo","sex":"female"}"#), "");
    assert_eq!(listing(r#"{"age":40,"sex":"female"}"#), "sex=sensitive");
}

#[test]
fn an_attribute_s_name_is_carried_to_its_value_and_no_further() {
    let named = r#"{"attributes":[{"Name":"birthdate","Value":"1980-05-03"}]}"#;
    assert_eq!(listing(named), "attributes.Value=birth-date");
    let lower = named.to_lowercase();
    assert_eq!(listing(&lower), "attributes.value=birth-date");
    let other = r#"{"attributes":[{"Name":"birthdate"},{"Name":"joined","Value":"1980-05-03"}]}"#;
    assert_eq!(listing(other), "");
}

#[test]
fn a_finding_is_health_data_only_in_a_patient_s_record() {
    let concept = r#""code":{"coding":[{"display":"Earache"}]}"#;
    let of_a_patient = format!(r#"{{{concept},"subject":{{"reference":"Patient/7"}}}}"#);
    assert_eq!(listing(&of_a_patient), "code.coding.display=sensitive");
    assert_eq!(listing(&format!("{{{concept}}}")), "");
    let observation = format!(r#"{{{concept},"resourceType":"Observation"}}"#);
    assert_eq!(listing(&observation), "code.coding.display=sensitive");
    let row = r#"{"id":1,"city":"Lyon","diagnosis":"Earache"}"#;
    assert_eq!(listing(row), "diagnosis=sensitive");
    assert_eq!(verdicts("diseases.csv", row), []);
}

#[test]
fn a_clinical_section_of_a_patient_s_record_is_health_data_under_any_name() {
    let vitals = r#""vitals":{"q7":36.8,"unit":"C","taken":"2024-03-01","ok":true}"#;
    let chart = format!(r#"{{"patient":{{"dob":"1980-05-03"}},{vitals}}}"#);
    assert_eq!(
        listing(&chart),
        "patient.dob=birth-date vitals.q7=sensitive"
    );
    assert_eq!(listing(&format!(r#"{{"server":"db1",{vitals}}}"#)), "");
}

#[test]
fn a_short_word_is_read_at_the_end_of_a_private_one() {
    assert_eq!(column("insddob", &["1980-05-03"]), "insddob=birth-date");
    assert_eq!(column("taxonom", &["Zzyzx"]), "");
}

#[test]
fn a_code_for_a_race_is_listed_beside_a_person() {
    let record = r#"{"dob":"1980-05-03","x":"2106-3"}"#;
    assert_eq!(listing(record), "dob=birth-date x=sensitive");
    assert_eq!(listing(r#"{"part":"bolt","x":"2106-3"}"#), "");
}

#[test]
fn a_cleared_field_keeps_nothing_of_its_values() {
    let add = |field: &mut Field, text: &str| {
        let value = FieldValue {
            text: text.as_bytes(),
            name: None,
            value_type: ValueType::Text,
        };
        field.add(all(), &value, &mut Label::default(), &mut Vec::new());
    };
    let mut subject = Field::new("", "subject.reference");
    let mut finding = Field::new("", "code.text");
    add(&mut finding, "Earache");
    for (reference, findings) in [("Patient/7", 1), ("Device/7", 0)] {
        subject.clear();
        add(&mut subject, reference);
        assert_eq!(judge(all(), "t", &[&finding, &subject])[0].len(), findings);
    }
}

#[test]
fn the_whole_sample_tells_people_from_products_genres_firms_and_keys() {
    let people = ["Maria Anders", "Thomas Hardy", "Zzyzx Qwop", "Ana Trujillo"];
    assert_eq!(column("name", &people), "name=person");
    assert_eq!(column("col3", &people), "col3=person");
    assert_eq!(
        column("Name", &["Rock", "Jazz", "Bossa Nova", "Latin", "Reggae"]),
        ""
    );
    assert_eq!(
        column(
            "name",
            &["Chai", "Uncle Bob's Dried Pears", "Tofu", "Pavlova"]
        ),
        ""
    );
    assert_eq!(column("CompanyName", &["Ernst Handel", "Maria Anders"]), "");
    assert_eq!(
        column("CustomerID", &["ALFKI", "ANTON", "FRANK", "BONAP", "WOLZA"]),
        ""
    );
    assert_eq!(
        column("city", &["Charlotte", "Austin", "Victoria", "Santa Clara"]),
        ""
    );
}

#[test]
fn numbers_that_pass_a_checksum_by_chance_are_not_listed_but_a_stray_card_is() {
    let serials: Vec<_> = (0..40)
        .map(|it| (4012888888881800_u64 + it).to_string())
        .collect();
    let mut values: Vec<_> = serials.iter().map(String::as_str).collect();
    assert_eq!(column("x1", &values), "");
    values.push("paid with 4012 8888 8888 1881");
    assert_eq!(column("x1", &values), "x1=credit-card");
}

#[test]
fn nine_digits_of_another_country_are_no_ssn() {
    assert_eq!(column("bsn", &["111222333"]), "bsn=government-id");
    assert_eq!(column("tax_id", &["536-22-1847"]), "tax_id=us-ssn");
}

#[test]
fn a_stray_number_is_listed_among_codes_that_do_not_look_just_like_it() {
    for (usual, stray, kind) in [
        ("2024-0101-0000-0001", "4111 1111 1111 1111", "credit-card"),
        ("2024010100000001", "4111111111111111", "credit-card"),
        ("2024-01-001", "536-90-4399", "us-ssn"),
    ] {
        let values = [&[usual; 50][..], &[stray]].concat();
        assert_eq!(column("x1", &values), format!("x1={kind}"));
    }
}

#[test]
fn a_name_in_a_sentence_or_among_other_values_is_listed() {
    for (name, value) in [
        (
            "note",
            "please call charlotte smith about the refund tomorrow",
        ),
        ("note", "Please call Charlotte about the refund tomorrow"),
        (
            "title",
            "Refund for Charlotte Smith was approved yesterday by the team",
        ),
        ("reviewer_id", "Charlotte Smith"),
    ] {
        assert_eq!(column(name, &[value]), format!("{name}=person"));
    }
    let mixed = [&["Warehouse 7"; 4][..], &["Charlotte Smith"]].concat();
    assert_eq!(column("ship_to", &mixed), "ship_to=person");
}

#[test]
fn no_name_or_label_hides_what_a_detector_found() {
    assert_eq!(
        listing(r#"{"server":{"ip":"81.2.69.1","client_ip":"81.2.69.160"}}"#),
        "server.client_ip=ip-address"
    );
    assert_eq!(
        column("message_id", &["ann@example.com"]),
        "message_id=email"
    );
    let labelled = r#"{"name":"diagnosis","value":"flu, ann@example.com"}"#;
    assert_eq!(listing(labelled), "value=email value=sensitive");
    assert_eq!(column("dob", &["1984-07-23**********"]), "dob=birth-date");
    assert_eq!(column("dob", &["1984****************"]), "");
}

#[test]
fn only_a_person_s_typed_secret_or_birth_date_is_safe_to_mask() {
    let masked = |json: &str| {
        verdicts("t", json)
            .into_iter()
            .filter(|(_, it)| it.is_safe_to_mask)
            .count()
    };
    let email = r#""email":"ann@example.com""#;
    assert_eq!(
        masked(&format!(
            r#"{{{email},"pwd":"hunter2","cvv":"737","dob":"1980-05-03"}}"#
        )),
        3
    );
    let hash = "5f4dcc3b5aa765d61d8327deb882cf99";
    assert_eq!(
        masked(&format!(
            r#"{{{email},"password_hash":"{hash}","security_code":"7203","dob_updated":"2024-05-03"}}"#
        )),
        0
    );
    assert_eq!(masked(r#"{"inode":7,"birth_time":"2024-05-03"}"#), 0);
}

#[test]
fn what_only_resembles_a_typed_password_is_not_safe_to_mask() {
    let is_masked = |name: &str, values: &[&str]| {
        let records = values
            .iter()
            .map(|it| serde_json::json!({"email": "ann@example.com", name: it}));
        let verdicts = verdicts("t", &Value::from_iter(records).to_string());
        verdicts.iter().any(|(_, it)| it.is_safe_to_mask)
    };
    assert!(is_masked("user_password", &["hunter2", "Tr0ub4dor"]));
    for (name, values) in [
        ("password", &["5d2e19393cc5ef67"][..]),
        ("password_salt", &["hunter2"]),
        ("encrypted_password", &["hunter2"]),
        ("password_manager", &["1Password"]),
        ("password_source", &["ldap01"]),
        ("login_with_password", &["oauth2"]),
        ("pwd", &["/home/ci/build0"]),
        ("senha", &["A00001", "A00002"]),
    ] {
        assert!(!is_masked(name, values), "{name}");
    }
}

#[test]
fn a_wrapper_hides_no_name() {
    for (path, value, kind) in [
        ("zip.long", "90210", "postcode"),
        ("address.long", "13.4050", "coordinates"),
        ("zip_code.before", "90210", "postcode"),
        ("password.data", "hunter two", "secret"),
        ("passwords.*", "hunter two", "secret"),
        ("national_id.content", "AB123400", "government-id"),
        ("username.Some", "jsmith0", "username"),
        ("account.number", "0532013000", "bank-account"),
        ("device.id", "guob5wtu7rBggkg9G1d7", "device-id"),
        ("telephone.nationalNumber", "612345678", "phone"),
        ("medication.name", "Zzyzx 20", "sensitive"),
        ("address.unit", "Apt. 419", "street-address"),
    ] {
        let json = serde_json::json!({"patient": 7, path: value});
        assert_eq!(listing(&json.to_string()), format!("{path}={kind}"));
    }
}

#[test]
fn full_width_forms_hide_neither_a_name_nor_a_value() {
    let record = r#"{"cvv":"１２３","dob":"١٩٨٠-٠١-٠٢","ｐａｓｓｗｏｒｄ":"hunter two"}"#;
    assert_eq!(
        listing(record),
        "cvv=secret dob=birth-date ｐａｓｓｗｏｒｄ=secret"
    );
    assert_eq!(found(all(), Some("cvv"), "１２３"), "secret<１２３>");
}

#[test]
fn a_labelled_name_within_a_value_is_listed() {
    for value in [r#"{"first_name":"John","n":1}"#, "n=1&last_name=Smith"] {
        assert_eq!(column("q", &[value; 30]), "q=person", "{value}");
    }
}

#[test]
fn airports_outlines_interfaces_and_products_are_nobody_s() {
    for record in [
        r#"{"trip":{"to":{"iata":"JFK","name":"John F. Kennedy Airport","lat":40.6405,"lon":-73.7785}}}"#,
        r#"{"geometry":{"type":"Polygon","coordinates":[[29.2298,-3.7509]]}}"#,
        r#"{"v4":{"ip_address":"10.0.0.19","netmask":"255.255.0.0"}}"#,
        r#"{"handle":"ocean-shirt","price":20}"#,
    ] {
        assert_eq!(listing(record), "", "{record}");
    }
    let lease = r#"{"client_ip":"81.2.69.160","netmask":"255.255.0.0"}"#;
    assert_eq!(listing(lease), "client_ip=ip-address");
}

#[test]
fn odd_values_cannot_overrule_a_name_and_its_neighbours() {
    for (record, expected) in [
        (
            r#"{"to":{"email":"a@example.com","name":"First Bcc"}}"#,
            "to.email=email to.name=person",
        ),
        (
            r#"{"contact":{"profile":{"name":"Test Name"}}}"#,
            "contact.profile.name=person",
        ),
        (
            r#"{"id_number":"33522","surname":"Rossi"}"#,
            "id_number=government-id surname=person",
        ),
        (r#"{"birthday":"05-04"}"#, "birthday=birth-date"),
        (r#"{"genero":1,"id_paciente":7}"#, "genero=sensitive"),
        (
            r#"{"batch":{"ODFIIdentification":"12104288"},"user_id":7,"customer":7}"#,
            "",
        ),
    ] {
        assert_eq!(listing(record), expected);
    }
}

#[test]
fn a_vague_name_is_enough_with_the_right_values_or_neighbours() {
    assert_eq!(
        listing(r#"{"to":"491234567890","from":1700000000000}"#),
        "to=phone"
    );
    assert_eq!(listing(r#"{"created_by":"JDOE01"}"#), "created_by=username");
    assert_eq!(
        listing(r#"{"religion":{"description":"None of these"}}"#),
        "religion.description=sensitive"
    );
    let payer = r#"{"payer":{"identification":{"number":"32659430"}},"document_id":"32659430"}"#;
    assert_eq!(listing(payer), "payer.identification.number=government-id");
    assert_eq!(listing(r#"{"patient":7,"weight":80}"#), "weight=sensitive");
    assert_eq!(listing(r#"{"parcel":7,"weight":80,"floor":2}"#), "");
    assert_eq!(
        verdicts("pets.csv", r#"{"name":"Leo","birth_date":"2010-09-07"}"#),
        []
    );
}

#[test]
fn confidence_follows_the_evidence() {
    let confidence = |json: &str| verdicts("t", json)[0].1.confidence;
    assert_eq!(confidence(r#"{"dob":"1980-05-03"}"#), Confidence::High);
    assert_eq!(confidence(r#"{"surname":"Zzyzx"}"#), Confidence::Medium);
    assert_eq!(confidence(r#"{"x":"Maria Anders"}"#), Confidence::Low);
}

#[test]
fn a_rule_finds_a_value_by_its_field_s_name_only_if_it_asks_for_the_kind() {
    assert_eq!(
        found(all(), Some("password"), " hunter two "),
        "secret<hunter two>"
    );
    assert_eq!(
        found(all(), Some("tax_id.value"), "X1234567"),
        "government-id<X1234567>"
    );
    assert_eq!(
        found(Detectors::new(&[]), Some("password"), "hunter two"),
        ""
    );
    assert_eq!(
        found(
            Detectors::new(&[Detector::Postcode]),
            Some("password"),
            "12345"
        ),
        ""
    );
}

#[test]
fn a_labelled_value_is_found_in_a_text() {
    for (text, expected) in [
        ("GET /?a=1&password=p4ss.word&b=2", "secret<p4ss.word>"),
        (
            r#"{"cvv": "737", "pwd":"a \" b"}"#,
            r#"secret<737> secret<a \" b>"#,
        ),
        ("password=Tr0ub4dor,3xyz;9 next", "secret<Tr0ub4dor,3xyz;9>"),
        (
            "pwd=a1b;user=7, 'password' => 'p q1'",
            "secret<a1b> secret<p q1>",
        ),
        (
            r#"{"password":{"string":"hunter2"},"a":{"string":"b"}}"#,
            "secret<hunter2>",
        ),
        (
            "<cvv>737</cvv><dob> 1980-05-03 </dob> zip> 10115<",
            "secret<737> birth-date<1980-05-03>",
        ),
        ("Invalid password: too short", ""),
        ("zip: 10115, gender: f", "postcode<10115> sensitive<f>"),
        ("Geburtsdatum: 3.5.1980 Status: neu", "birth-date<3.5.1980>"),
        ("password: ******** at 12:30, ratio=3", ""),
    ] {
        assert_eq!(found(all(), None, text), expected, "{text}");
    }
}

#[test]
fn only_a_key_made_of_known_words_is_taken_for_a_field_s_name() {
    for key in ["Date of Birth", "prénom", "Address Line 2", "Straße"] {
        assert!(names_personal_data(key.as_bytes()), "{key}");
    }
    for key in [
        "Ann Street",
        "Main Street 5",
        "Diabetes",
        "phone 4155550132",
        "mail@home",
        "owner 1",
    ] {
        assert!(!names_personal_data(key.as_bytes()), "{key}");
    }
}

#[test]
fn a_heading_that_is_also_a_surname_is_told_from_a_name() {
    for word in "Gender Cognome Payment Price Name First Last Given Family Surname City Town State Country County Region Place Street Person User Customer Client Contact Author Owner Manager Agent Driver Doctor Patient".split(' ') {
        assert!(is_usual_heading(word.as_bytes()), "{word}");
    }
    for word in ["Smith", "Baker", "Green", "Rose", "Okafor"] {
        assert!(!is_usual_heading(word.as_bytes()), "{word}");
    }
}

#[test]
fn each_word_of_the_vocabulary_is_listed_once_as_it_is_looked_up() {
    let mut seen = std::collections::HashSet::new();
    let faulty = listed(include_str!("vocabulary.txt")).filter(|(_, word)| {
        let is_found = words::Words::of(word).letters() == word.as_bytes();
        !(seen.insert(*word) && is_found && Sense::of(word.as_bytes()) != Some(Sense::Unknown))
    });
    assert_eq!(faulty.collect::<Vec<_>>(), []);
}

#[test]
fn any_name_and_value_give_spans_within_the_value() {
    let pieces = [
        "password",
        "<",
        ">",
        "{",
        "**",
        "dob",
        "name",
        "lat",
        "Street",
        "value",
        ".",
        "*",
        ":",
        "=",
        "\"",
        "\\",
        " ",
        "1980-05-03",
        "ß",
        "İ",
        "é",
        "姓名",
        "\u{301}",
        "12.3456",
        "'",
        ",",
        "\n",
        "x",
        "(",
    ];
    let mut random = fastrand::Rng::with_seed(19);
    let mut text = |most: usize| -> String {
        let count = random.usize(..most);
        (0..count)
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect()
    };
    let (mut label, mut spans) = (Label::default(), Vec::new());
    for round in 0..3000 {
        let (name, mut value) = (
            text(if round % 50 == 0 { 90 } else { 4 }),
            text(12).into_bytes(),
        );
        value.truncate(value.len() - usize::from(round % 7 == 0).min(value.len()));
        let mut field = Field::new("", &name);
        let (name, value_type) = (Some(name.as_str()), ValueType::Text);
        field.add(
            all(),
            &FieldValue {
                text: &value,
                name,
                value_type,
            },
            &mut label,
            &mut spans,
        );
        assert_eq!(judge(all(), "t", &[&field]).len(), 1);
        all().find(&value, name, &mut spans);
        assert!(
            spans
                .iter()
                .all(|it| it.start < it.end && it.end <= value.len())
        );
        assert!(spans.windows(2).all(|it| it[0].end <= it[1].start));
    }
}

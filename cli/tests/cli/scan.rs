use crate::Shell;

const RECORDS: &str = r#"{"order_id":4155550132,"city":"Austin","user":{"lastName":"Okafor","phone":4155550133},"cc":["a@example.com","b@example.com"],"note":"left at the door"}
{"order_id":4155550134,"city":"Dallas","user":{"lastName":"Zzyzx","phone":4155550135},"cc":[],"note":"paid by 4012888888881881, CPF 529.982.247-25"}

{"owners":{"owner 1":{"ssn":"536-22-1847"}},"e mail":"d@example.com","note":"none"}
{"note":"nothing"}
"#;
const VALUES: [&str; 8] = [
    "Okafor",
    "Zzyzx",
    "4155550133",
    "4155550135",
    "example.com",
    "4012888888881881",
    "247-25",
    "536-22",
];

fn rows(table: &str) -> Vec<String> {
    table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("in", RECORDS);
    shell
}

#[test]
fn the_table_gives_fields_kinds_and_shares_and_never_a_value() {
    let expected = [
        "FILE FIELD KIND SHARE RECORDS CONFIDENCE",
        "in * email 25% 1/4 high",
        "in cc email 25% 1/4 high",
        "in note credit-card 25% 1/4 medium",
        "in note br-cpf 25% 1/4 medium",
        "in owners.*.ssn us-ssn 25% 1/4 high",
        "in user.lastName person 50% 2/4 high",
        "in user.phone phone 50% 2/4 high",
    ];
    let run = shell().run("scan in").ends(1, "");
    assert_eq!(
        (rows(&run.stdout), run.stderr.as_str()),
        (expected.map(String::from).into(), "")
    );
}

#[test]
fn pii_in_a_name_is_listed_and_the_suggested_rules_that_meet_it_refuse_nothing() {
    let shell = Shell::new();
    let record = r#"{"owners":{"c@example.com":{"ssn":"536-22-1847"}},"e mail":"d@example.com"}"#;
    let table = shell.write("in", record).run("scan in").ends(1, "").stdout;
    assert!(rows(&table).contains(&"in owners.* email 100% 1/1 high".into()));
    let suggested = shell.run("scan in --suggest").ends(1, "owners.*").stdout;
    assert_eq!(suggested.matches("NOT PROTECTED").count(), 2, "{suggested}");
    assert!(!(table + &suggested).contains("example.com"));

    let protected = shell
        .write("rules.yaml", suggested)
        .run("protect -f rules.yaml --keyring keys in")
        .ends(1, "0 left out");
    assert!(protected.stdout.contains(r#"{"ssn":"tv1:"#));
}

#[test]
fn the_suggested_rule_encrypts_what_was_found_and_loses_nothing() {
    let shell = shell();
    let suggested = shell.run("scan in --suggest").ends(1, "user.phone").stdout;
    assert!(
        VALUES.iter().all(|value| !suggested.contains(value)),
        "{suggested}"
    );
    shell
        .write("rules.yaml", suggested)
        .run("validate -f rules.yaml")
        .ends(0, "");

    let protected = shell
        .run("protect -f rules.yaml --keyring keys in")
        .ends(1, "0 left out")
        .stdout;
    assert!(
        VALUES.iter().all(|value| !protected.contains(value)),
        "{protected}"
    );
    assert!(
        ["Austin", "4155550132", "left at the door"]
            .iter()
            .all(|kept| protected.contains(kept)),
        "{protected}"
    );

    shell
        .write("out", protected)
        .run("scan out")
        .ends(0, "no PII was found in 4");
    assert_eq!(
        shell.run("cat --keyring keys out").stdout,
        RECORDS.replace("\n\n", "\n")
    );
    assert_eq!(
        shell
            .run("scan -f rules.yaml --suggest in")
            .ends(1, "`topicveil protect` writes a protected copy")
            .stdout,
        ""
    );
}

#[test]
fn a_rule_covers_only_what_it_would_really_change_and_protects_nothing_stored() {
    let shell = shell();
    shell.write(
        "rules.yaml",
        "rules:
  - {field: note, type: detect, detectors: [credit-card], action: mask}
  - {field: user.lastName, type: pattern-match, regex: 'O.*', action: encrypt}
  - {field: user.phone, action: report}
",
    );
    let table = rows(&shell.run("scan -f rules.yaml in").ends(1, "").stdout);
    let covered: Vec<_> = table
        .iter()
        .filter(|row| row.contains(" covered "))
        .collect();
    assert_eq!(covered, ["in note credit-card 25% 1/4 no covered medium"]);
}

#[test]
fn only_a_value_that_is_its_rule_s_own_mask_is_called_protected() {
    let shell = Shell::new();
    let rules = "rules: [{field: to, action: mask, mask: {string: nobody@example.com}}]";
    shell.write("rules.yaml", rules);
    for (stored, status, verdict) in [("nobody", 0, "yes"), ("ann", 1, "no")] {
        let record = format!(r#"{{"to":"{stored}@example.com"}}"#);
        let run = shell.write("in", record).run("scan -f rules.yaml in");
        let row = format!("in to email 100% 1/1 {verdict} covered high");
        assert_eq!(rows(&run.ends(status, "").stdout)[1..], [row]);
    }
}

#[test]
fn pii_in_the_characters_that_a_mask_keeps_is_not_called_protected() {
    let shell = Shell::new();
    for (keep, stored) in [
        ("keepFirst", "ann@example.com ****"),
        ("keepLast", "**** ann@example.com"),
    ] {
        let rules = format!("rules: [{{field: to, action: mask, mask: {{{keep}: 16}}}}]");
        shell.write("rules.yaml", rules);
        shell.write("in", format!(r#"{{"to":"{stored}"}}"#));
        let table = rows(&shell.run("scan -f rules.yaml in").ends(1, "").stdout);
        assert_eq!(table[1..], ["in to email 100% 1/1 no uncovered high"]);
    }
}

#[test]
fn a_rule_for_every_namespace_is_offered_and_only_for_a_named_topic() {
    let shell = shell();
    let offer = shell.run("scan --suggest in --topic orders");
    assert!(
        offer
            .ends(1, "--suggest=cluster")
            .stdout
            .contains("kind: PiiRule")
    );
    shell.run("scan in --suggest=cluster").ends(2, "--topic");

    let suggested = shell.run("scan in --topic orders --suggest=cluster").stdout;
    assert!(suggested.contains("kind: ClusterPiiRule"), "{suggested}");
    let protected = shell
        .write("rules.yaml", suggested)
        .run("protect -f rules.yaml --keyring keys --topic orders --workload crm/sync in")
        .stdout;
    assert!(protected.contains("tv1:") && VALUES.iter().all(|it| !protected.contains(it)));
}

#[test]
fn a_file_with_a_damaged_line_is_not_called_clean() {
    let shell = Shell::new();
    shell.write("in", "{\"a\":1}\n{\"to\":\"a@example.com\n");
    let run = shell.run("scan in").ends(1, "in:2: ");
    assert!(run.stderr.contains("1 unreadable of 2") && !run.stderr.contains("example.com"));
}

#[test]
fn scan_says_what_it_lacks() {
    let shell = Shell::new();
    shell.run("scan").ends(2, "name a FILE");
    shell.run("scan --topic orders").ends(2, "--bootstrap");
    shell.run("scan in --sample 5").ends(2, "always read whole");
    shell
        .write("in", "{}")
        .run("scan in --sample all")
        .ends(0, "no PII");
    shell.run("scan absent").ends(2, "cannot read absent");
}

const ACCOUNTS: &str = r#"{"id":1,"Date of Birth":"1980-05-03","login":{"password":"hunter2x"},"cvv":737,"tax_id":{"value":"12 345 678 901"},"address":{"line":["Am Anger"],"zip":"10115"},"product":"Charlotte Rose","x":"Maria Anders"}
"#;

#[test]
fn a_field_is_listed_by_its_name_and_parents_with_a_confidence() {
    let shell = Shell::new();
    let run = shell
        .write("in", ACCOUNTS)
        .run("scan in -o json")
        .ends(1, "");
    let report: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    let findings = report["files"][0]["findings"].as_array().unwrap().iter();
    let listed: Vec<_> = findings
        .map(|it| ["field", "kind", "confidence"].map(|key| it[key].as_str().unwrap()))
        .collect();
    let expected = [
        [r"Date\ of\ Birth", "birth-date", "high"],
        ["address.line", "street-address", "medium"],
        ["address.zip", "postcode", "high"],
        ["cvv", "secret", "high"],
        ["login.password", "secret", "high"],
        ["tax_id.value", "government-id", "high"],
        ["x", "person", "low"],
    ];
    assert_eq!(listed, expected);
}

#[test]
fn a_suggestion_masks_passwords_reports_what_is_doubtful_and_encrypts_the_rest() {
    let shell = Shell::new();
    let run = shell.write("in", ACCOUNTS).run("scan in --suggest");
    let suggested = run.ends(1, "cannot be undone").stdout;
    let protect = "protect -f rules.yaml --keyring keys in";
    let protected = shell.write("rules.yaml", suggested).run(protect).stdout;
    let left = rows(&shell.write("out", protected).run("scan out").stdout);
    assert_eq!(left[1..], ["out x person 100% 1/1 low"]);
    assert_eq!(
        shell.run("cat --keyring keys out").stdout,
        ACCOUNTS.replace("hunter2x", "").replace("737", "0")
    );
}

/// `file` after the rules suggested for `scanned`, as a reader with the keys sees it.
fn after_suggested_rules(shell: &Shell, scanned: &str, file: &str) -> (String, String) {
    let suggested = shell.run(&format!("scan --suggest {scanned}")).stdout;
    let protect = format!("protect -f rules.yaml --keyring keys {file}");
    let stored = shell.write("rules.yaml", suggested).run(&protect).stdout;
    let opened = shell.write("out", &stored).run("cat --keyring keys out");
    (stored, opened.stdout)
}

#[test]
fn a_mask_is_not_suggested_where_it_would_wipe_another_file_s_field_or_an_object() {
    let record = |password| format!("{{\"email\":\"a@example.com\",\"password\":{password}}}\n");
    let typed = record(r#""hunter2x""#);
    let hashed = record(r#""5f4dcc3b5aa765d61d8327deb882cf99""#);
    let nested = typed.clone() + &record(r#"{"changed":"2025-01-01"}"#);
    let shell = Shell::new();
    shell
        .write("a", &typed)
        .write("b", &hashed)
        .write("c", &nested);
    for (scanned, file, expected) in [("a b", "b", &hashed), ("c", "c", &nested)] {
        let (stored, opened) = after_suggested_rules(&shell, scanned, file);
        assert!(stored.contains(r#""password":"tv1:"#), "{stored}");
        assert_eq!(&opened, expected);
    }
    let suggested = shell.run("scan --suggest a b").stdout;
    assert!(suggested.contains(r#"# Found in "b"."#), "{suggested}");
}

#[test]
fn a_map_that_is_named_after_a_kind_has_every_entry_encrypted() {
    let record = "{\"passwords\":{\"1001\":\"hunter two\",\"1002\":\"open sesame\"}}\n";
    let shell = Shell::new();
    let (stored, opened) = after_suggested_rules(shell.write("in", record), "in", "in");
    assert_eq!((stored.matches("tv1:").count(), &*opened), (2, record));
}

#[test]
fn a_token_that_is_a_key_is_listed_and_not_printed() {
    let token = format!("{}IAQZJ7XW4MBVK2TRHD", "AK");
    let record = format!(r#"{{"keys":{{"{token}":{{"email":"a@example.com"}}}}}}"#);
    let table = Shell::new().write("in", record).run("scan in").stdout;
    assert!(
        table.contains("secret") && !table.contains(&token),
        "{table}"
    );
}

#[test]
fn verify_finds_in_each_record_what_only_a_field_s_name_or_siblings_show() {
    let shell = Shell::new();
    let records = r#"{"n":1}
{"attributes":[{"name":"birthdate","value":"1980-05-03"}]}
{"address":{"line":["Am Anger"]}}
{"address":{"line":[]},"attributes":[{"value":"1980-05-03"}]}
"#;
    let run = shell
        .write("in", records)
        .write("rules.yaml", "rules: [{field: ssn, action: mask}]");
    let said = run
        .run("verify -f rules.yaml --discover in")
        .ends(1, "")
        .stdout;
    assert!(
        said.contains("4 records in 1 file: 2 with plaintext"),
        "{said}"
    );
}

#[test]
fn a_heading_that_is_also_a_surname_is_a_header() {
    let shell = Shell::new();
    shell.write("in.csv", "Cognome,Gender\nRossi,Female\nVerdi,Male\n");
    let table = rows(&shell.run("scan in.csv").ends(1, "").stdout);
    let expected = [
        "in.csv Cognome person 100% 2/2 high",
        "in.csv Gender sensitive 100% 2/2 high",
    ];
    assert_eq!(table[1..], expected);
}

#[test]
fn the_letters_that_a_mask_keeps_of_a_word_are_no_name() {
    let shell = Shell::new();
    shell.write(
        "rules.yaml",
        "rules: [{field: fruit, action: mask, mask: {keepLast: 2}}]",
    );
    let verify = "verify -f rules.yaml --discover in";
    shell
        .write("in", r#"{"fruit":"****le"}"#)
        .run(verify)
        .ends(0, "");
}

#[test]
fn rules_suggested_from_inserts_cover_the_old_row_of_an_update_too() {
    let shell = Shell::new();
    let insert = r#"{"before":null,"after":{"email":"a@example.com"},"op":"c"}"#;
    let suggested = shell.write("in", insert).run("scan in --suggest").stdout;
    shell.write("rules.yaml", suggested);
    shell.write("in", insert.replace("null", r#"{"email":"b@example.com"}"#));
    let protected = shell.run("protect -f rules.yaml --keyring keys in").stdout;
    assert_eq!(
        protected.matches(r#"{"email":"tv1:"#).count(),
        2,
        "{protected}"
    );
}

#[test]
fn headings_with_dots_are_found_and_their_suggested_rules_lose_nothing() {
    let shell = Shell::new();
    let table = "id,Mobile No.,D.O.B.,Tel. No\n1,4155552671,03/01/1980,4155552672\n";
    let suggested = shell
        .write("in.csv", table)
        .run("scan in.csv --suggest")
        .stdout;
    shell.write("rules.yaml", suggested);
    let protected = shell
        .run("protect -f rules.yaml --keyring keys in.csv")
        .stdout;
    assert_eq!(protected.matches("tv1:").count(), 3, "{protected}");
    let opened = shell
        .write("out.csv", protected)
        .run("cat --keyring keys out.csv")
        .stdout;
    assert!(
        ["4155552671", "03/01/1980", "4155552672"]
            .iter()
            .all(|it| opened.contains(it)),
        "{opened}"
    );
}

use std::io::{BufRead, BufReader, Write};

use crate::{Run, Shell};

const MASK: &str = "rules: [{pointer: /ssn, action: mask}]";
const ENCRYPT: &str = "rules: [{field: ssn, action: encrypt}]";
const SSN: &str = "111-22-1212";
const JON: &str = "{\"name\":\"jon\",\"ssn\":\"111-22-1212\"}\n";
const MASKED_JON: &str = "{\"name\":\"jon\",\"ssn\":\"\"}\n";

fn protect_in(shell: &Shell, rules: &str, data: impl AsRef<[u8]>, flags: &str) -> Run {
    shell.write("rules.yaml", rules).write("data.jsonl", data);
    let run = shell.run(&format!("protect -f rules.yaml {flags} data.jsonl"));
    assert!(!run.stderr.contains(SSN), "{run:#?}");
    run
}

fn protect(rules: &str, data: impl AsRef<[u8]>) -> Run {
    protect_in(&Shell::new(), rules, data, "")
}

#[test]
fn masks_replace_a_value_according_to_its_type() {
    for (rules, before, after) in [
        (
            "{pointer: /ssn, action: mask}",
            JON.trim(),
            MASKED_JON.trim(),
        ),
        (
            "{pointer: /ssn/0, action: mask, mask: {string: xxx}},
             {pointer: /ssn/1, action: mask, mask: {string: xx}}",
            r#"{"ssn":["111","22","1212"]}"#,
            r#"{"ssn":["xxx","xx","1212"]}"#,
        ),
        (
            "{pointer: /user_info/ssn, action: mask}",
            r#"{"ssn": "kept", "user_info": {"ssn": "111-22-1212", "age": 1.50}}"#,
            r#"{"ssn": "kept", "user_info": {"ssn": "", "age": 1.50}}"#,
        ),
        (
            "{field: private_info.data, pointer: /ssn, action: mask}",
            r#"{"private_info":{"data":"{\"ssn\":\"111-22-1212\"}"}}"#,
            r#"{"private_info":{"data":"{\"ssn\":\"\"}"}}"#,
        ),
        (
            "{field: '*', action: mask, mask: {int: 1, long: 2, double: 3.5}}",
            r#"{"int":111221212,"long":111221212000,"double":1112.21212}"#,
            r#"{"int":1,"long":2,"double":3.5}"#,
        ),
    ] {
        let run = protect(&format!("rules: [{rules}]"), before).ends(1, "data.jsonl:1: masked");
        assert_eq!(run.stdout, format!("{after}\n"));
    }
}

#[test]
fn a_file_with_no_match_comes_back_unchanged_and_exits_zero() {
    let data = "{\"ssn\": \"none\"}\nnull\n";
    let run = protect(
        "rules: [{field: ssn, type: pattern-match, regex: '[0-9-]+'}]",
        data,
    );
    assert_eq!(
        (run.code, run.stdout.as_str(), run.stderr.as_str()),
        (0, data, "")
    );
}

#[test]
fn a_blocked_record_is_left_out_and_a_dry_run_only_says_so() {
    let (rules, data) = (
        "rules: [{field: ssn, action: block}]",
        format!("{{}}\n{JON}[]\n"),
    );
    let run = protect(rules, &data)
        .ends(1, "data.jsonl:2: blocked ssn")
        .ends(1, "(rule rules[0])");
    assert_eq!(run.stdout, "{}\n[]\n");
    let run = protect(&format!("dryRun: true\n{rules}"), &data).ends(1, ":2: would block ssn");
    assert_eq!(run.stdout, data);
}

#[test]
fn what_protect_encrypts_opens_only_with_the_same_keyring() {
    let shell = Shell::new();
    let data = format!("{JON}{{\"ssn\": 111221212}}\n{{\"ssn\": [true, {{\"é\": null}}]}}\n");
    let sealed = protect_in(&shell, ENCRYPT, &data, "--keyring keys")
        .ends(1, "3 changed")
        .stdout;
    assert!(
        !sealed.contains(SSN) && sealed.contains("\"tv1:"),
        "{sealed}"
    );
    shell.write("sealed.jsonl", &sealed);

    assert_eq!(
        shell
            .run("cat --keyring keys sealed.jsonl")
            .ends(0, "")
            .stdout,
        data
    );
    assert_eq!(shell.run("cat sealed.jsonl").stdout, sealed);
    assert_eq!(
        protect_in(&shell, ENCRYPT, &sealed, "--keyring keys")
            .ends(0, "")
            .stdout,
        sealed
    );

    protect_in(&shell, ENCRYPT, JON, "--keyring other").ends(1, "encrypted ssn");
    let run = shell
        .run("cat --keyring other sealed.jsonl")
        .ends(1, "sealed.jsonl:1:");
    assert_eq!(run.stdout, sealed);
    shell
        .run("cat --keyring typo sealed.jsonl")
        .ends(2, "--keyring typo: No such file");
}

#[test]
fn cat_applies_fetch_rules_after_decrypting() {
    let shell = Shell::new();
    let sealed = protect_in(&shell, ENCRYPT, JON, "--keyring keys").stdout;
    shell.write("sealed.jsonl", sealed).write(
        "reader.yaml",
        "rules: [{field: ssn, direction: fetch, action: mask, mask: {keepLast: 4}}]",
    );
    let run = shell
        .run("cat -f reader.yaml --keyring keys sealed.jsonl")
        .ends(1, "masked ssn");
    assert!(
        run.stdout.ends_with("1212\"}\n") && !run.stdout.contains("111"),
        "{run:#?}"
    );
}

#[test]
fn encrypting_with_no_keyring_is_refused_before_any_plaintext_is_written() {
    assert_eq!(protect(ENCRYPT, JON).ends(2, "--keyring").stdout, "");
}

#[test]
fn a_file_saved_on_windows_gives_the_same_records() {
    let run = protect(MASK, format!("\u{feff}{0}\r\n\r\n  \r\n{0}", JON.trim()));
    assert_eq!(
        run.ends(1, "data.jsonl:4: masked").stdout,
        MASKED_JON.repeat(2)
    );
}

#[test]
fn a_damaged_line_is_named_and_left_out_while_the_rest_goes_on() {
    for damaged in [
        &JON[..33],
        &JON[1..],
        "\"111-22-1212\"",
        "[{\"ssn\":\"111-22-1212\"}",
    ] {
        let run = protect(MASK, format!("{JON}{}\n{JON}", damaged.trim()));
        assert_eq!(
            run.ends(1, "data.jsonl:2: left out").stdout,
            MASKED_JON.repeat(2)
        );
    }
}

#[test]
fn a_damaged_line_is_kept_and_still_named_where_rules_do_not_block_it() {
    for rules in [
        "rules: [{field: ssn}]".into(),
        format!("onUnreadable: report\n{MASK}"),
    ] {
        assert_eq!(
            protect(&rules, "{broken\n")
                .ends(1, ":1: not inspected")
                .stdout,
            "{broken\n"
        );
    }
}

#[test]
fn a_file_in_another_format_is_refused_whole() {
    let utf16: Vec<u8> = format!("\u{feff}{JON}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (data, cause) in [
        (
            format!("name,ssn\njon,{SSN}\n").into_bytes(),
            "one JSON object a line",
        ),
        (
            format!("{{\n  \"ssn\":\n  [\"{SSN}\"]\n}}\n").into_bytes(),
            "jq -c",
        ),
        (
            JON.repeat(2).replace('\n', "\r").into_bytes(),
            "carriage return",
        ),
        (utf16, "UTF-8"),
    ] {
        assert_eq!(
            protect(MASK, data)
                .ends(2, "not JSON Lines")
                .ends(2, cause)
                .stdout,
            ""
        );
    }
}

#[test]
fn rules_that_would_protect_nothing_are_an_error() {
    let (shell, rules) = (Shell::new(), format!("topics: [shop.*]\n{MASK}"));
    assert_eq!(protect_in(&shell, &rules, JON, "").stdout, MASKED_JON);
    assert_eq!(
        protect_in(&shell, &rules, JON, "--topic shop.people").stdout,
        MASKED_JON
    );
    protect_in(&shell, &rules, JON, "--topic shopping").ends(2, "no rule applies");
    protect_in(&shell, "# nothing yet", JON, "").ends(2, "holds no PiiRule");
}

#[test]
fn a_rule_whose_path_is_in_no_record_is_a_warning() {
    protect(&MASK.replace("ssn", "SSN"), JON).ends(0, "no record has the path of rule rules[0]");
}

#[test]
fn a_record_from_a_pipe_comes_out_before_the_pipe_ends() {
    let shell = Shell::new();
    shell.write("rules.yaml", MASK);
    let mut child = shell.command("protect -f rules.yaml -").spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(format!("{JON}\n{{\"").as_bytes())
        .unwrap();
    let mut line = String::new();
    stdout.read_line(&mut line).unwrap();
    assert_eq!(line, MASKED_JON);
    Run::from(child.wait_with_output().unwrap()).ends(1, "stdin:3: left out");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let shell = Shell::new();
    shell.write("data.jsonl", JON);
    let full = std::fs::File::create("/dev/full").unwrap();
    let output = shell
        .command("cat data.jsonl")
        .stdout(full)
        .output()
        .unwrap();
    Run::from(output).ends(2, "cannot write the output");
}

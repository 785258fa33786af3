use crate::Shell;

#[test]
fn each_line_is_answered_in_byte_offsets() {
    let lines = "\u{feff}{\"text\":\"\\u00e9😀 a@example.com\"}\r\n{\"text\":\"\"}\r\n{\"text\":\"4155550132\",\"field\":\"phone\"}";
    let run = Shell::new().write("in", lines).run("detect in").ends(0, "");
    let expected = [
        r#"{"spans":[{"start":7,"end":20,"type":"email"}]}"#,
        r#"{"spans":[]}"#,
        r#"{"spans":[{"start":0,"end":10,"type":"phone"}]}"#,
    ];
    assert_eq!(run.stdout.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn national_detectors_run_only_when_named() {
    let shell = Shell::new();
    shell.write("in", r#"{"text":"529.982.247-25"}"#);
    assert_eq!(shell.run("detect in").stdout, "{\"spans\":[]}\n");
    assert!(
        shell
            .run("detect --detectors email,br-cpf in")
            .stdout
            .contains("br-cpf")
    );
    shell.run("detect --detectors cpf in").ends(2, "br-cpf");
}

#[test]
fn a_bad_line_is_named_and_not_quoted() {
    let shell = Shell::new();
    shell.write("in", "{\"text\":\"a\"}\n{\"text\":4012888888881881}");
    let run = shell.run("detect in").ends(2, "in:2: ");
    assert!(!run.stderr.contains("4012"));
}

#[test]
fn the_binary_carries_the_notices_of_its_data() {
    assert!(
        Shell::new()
            .run("detect --licences")
            .ends(0, "")
            .stdout
            .contains("Kevin Atkinson")
    );
}

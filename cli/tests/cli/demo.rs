use crate::Shell;

#[test]
fn the_demo_tells_the_whole_story_and_leaves_nothing_behind() {
    let shell = Shell::new();
    let run = crate::Run::from(
        shell
            .command("demo")
            .env("TMPDIR", shell.path())
            .output()
            .unwrap(),
    );
    assert_eq!((run.code, run.stderr.as_str()), (0, ""), "{}", run.stdout);

    let mut lines = run.stdout.lines();
    for (label, shown) in [
        ("producer", "creditCardNumber: Value matches pattern"),
        ("copier", "lastName: Value was recognized as a proper name"),
        ("broker stores", "Terry Smith, card tv1:"),
        ("copier reads", "Terry Smith, card tv1:"),
        ("consumer reads", "Terry Smith, card 4012888888881881"),
        ("with the reason", "customer[0]"),
        ("the outsider's", "demo.customer["),
        ("support.tickets", "credit-card"),
        ("plaintext:", "3 records in 1 topic: 3 with plaintext"),
        ("clean:", "3 records in 1 topic: 0 with plaintext"),
        ("consumer reads", "#7 Mary Jackson, card 4000056655665556"),
        ("the same records", "#7  , card"),
        ("the same records", "#8 Mae Jemison, card 4000002500003155"),
    ] {
        let is_it = |line: &str| line.trim_start().starts_with(label) && line.contains(shown);
        assert!(
            lines.any(is_it),
            "no {label:?} with {shown:?} in\n{}",
            run.stdout
        );
    }
    assert_eq!(shell.path().read_dir().unwrap().count(), 0);
}
